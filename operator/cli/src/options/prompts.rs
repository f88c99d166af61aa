//! llm-in-sandbox's `prompt_config` file.

use std::path::Path;

use agentrun_crds::Workspace;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::documents;

const KEYS: &[&str] = &["system_prompt", "instance_prompt", "working_dir", "input_dir", "output_dir"];
const PLACEHOLDERS: [&str; 4] = ["{problem_statement}", "{working_dir}", "{input_dir}", "{output_dir}"];
const REWRITES: [(&str, &str); 4] = [("{{", "{"), ("}}", "}"), ("{command_docs}", ""), ("{demo}", "")];

#[derive(Default, PartialEq, Deserialize)]
pub struct PromptConfig {
    pub system_prompt: Option<String>,
    pub instance_prompt: Option<String>,
    working_dir: Option<String>,
    input_dir: Option<String>,
    output_dir: Option<String>,
}

impl PromptConfig {
    /// The prompts come back in the API's template syntax.
    pub fn read(path: &Path) -> Result<Self> {
        let mut config: Self = documents::mapping(path, KEYS)?;
        ensure!(config != Self::default(), "{} sets none of {}", path.display(), KEYS.join(", "));
        for prompt in [&mut config.system_prompt, &mut config.instance_prompt].into_iter().flatten() {
            *prompt = template(prompt).with_context(|| format!("can't use {}", path.display()))?;
        }
        Ok(config)
    }

    /// Such files name /testbed in their text, so that is the default here.
    pub fn workspace(&self) -> Workspace {
        let clean = |path: &Option<String>| path.as_ref().map(|path| path.trim().trim_end_matches('/').to_owned());
        Workspace {
            path: clean(&self.working_dir).or(Some("/testbed".into())),
            input_path: clean(&self.input_dir),
            output_path: clean(&self.output_dir),
            ..Workspace::default()
        }
    }
}

/// Python doubles every literal brace. The API doubles only those of a placeholder that is to stay literal.
fn template(mut rest: &str) -> Result<String> {
    let doubled = PLACEHOLDERS.map(|placeholder| format!("{{{placeholder}}}"));
    let mut out = String::new();
    while let Some(c) = rest.chars().next() {
        let kept = doubled.iter().map(String::as_str).chain(PLACEHOLDERS).map(|token| (token, token));
        let same = &rest[..c.len_utf8()];
        let (from, to) = kept.chain(REWRITES).find(|(token, _)| rest.starts_with(token)).unwrap_or((same, same));
        rest = &rest[from.len()..];
        if PLACEHOLDERS.contains(&from) && out.ends_with('{') && rest.starts_with('}') {
            bail!("{from} can't stand directly between literal braces: put a space before it");
        }
        out.push_str(to);
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_braces_become_the_apis() {
        for (python, expected) in [
            (r"\boxed{{}} in {output_dir}", r"\boxed{} in {output_dir}"),
            (r#"{{"a": {{"b": "{input_dir}"}}}}"#, r#"{"a": {"b": "{input_dir}"}}"#),
            ("{{input_dir}} {{demo}}", "{{input_dir}} {demo}"),
            ("é{command_docs}{demo} { {other} }", "é { {other} }"),
            ("{{ {working_dir}}}", "{ {working_dir}}"),
        ] {
            assert_eq!(template(python).unwrap(), expected);
        }
        assert!(template("{{{input_dir}}}").unwrap_err().to_string().contains("put a space"));
    }
}
