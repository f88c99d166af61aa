//! What the model can call. A tool is the type of its arguments.

mod answer;
mod arguments;
mod bash;
mod edit;
mod editor;
mod python;
mod skill;
mod submit;
mod view;

use agentrun_protocol::assignment::{Agent, Limits, Transfer, Workspace};
use agentrun_protocol::client::Client;
use agentrun_protocol::journal::Outcome;
use agentrun_protocol::message::{Image, ToolCall, ToolSpec};
use agentrun_protocol::text;
use agentrun_protocol::{Blame, Reason, archive};
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::answer::Schema;
use self::arguments::{Fields, parse};
use self::bash::Bash;
use self::editor::{Action, Editor};
use self::python::Python;
pub use self::python::is_program_copy;
use self::skill::{LoadSkill, ReadResource};
use self::submit::Submit;
use crate::conversation::failed;
use crate::sandbox::Sandbox;
use crate::skills::{self, Skill};
use crate::{settings, transfer};

/// How much of its own mistake is quoted back to the model.
const MAX_QUOTE_BYTES: usize = 300;

/// The tools of one attempt, and what they need.
pub struct Toolbox {
    specs: Vec<ToolSpec>,
    skills: Vec<Skill>,
    schema: Option<Schema>,
}

pub struct Context<'a> {
    pub sandbox: &'a Sandbox,
    pub workspace: &'a Workspace,
    pub limits: &'a Limits,
}

/// What the model is shown.
#[derive(Debug, PartialEq, Eq)]
pub struct Output {
    pub text: String,
    pub is_error: bool,
    pub images: Vec<Image>,
}

impl Output {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false, images: Vec::new() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::ok(text) }
    }

    /// Adds a line in brackets.
    fn noting(self, note: &str) -> Self {
        let newline = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { "\n" };
        Self { text: format!("{}{newline}[{note}]", self.text), ..self }
    }
}

trait Tool: DeserializeOwned {
    const NAME: &str;
    const DESCRIPTION: &str;
    /// Valid arguments, shown to a model that sent invalid ones.
    const EXAMPLE: &str;

    /// The JSON Schema of the arguments.
    fn parameters() -> Value;

    /// Whether this call does anything with an argument of that name.
    fn uses(&self, argument: &str) -> bool {
        Self::parameters()["properties"].get(argument).is_some()
    }

    /// Whether it could destroy something to run the call without these arguments, which it has no use for.
    async fn needs(&self, _unused: &Fields, _: &Context<'_>) -> Result<bool> {
        Ok(false)
    }

    /// What the model can put right is an [`Output`]. An error is the platform's fault.
    async fn run(self, toolbox: &Toolbox, context: &Context<'_>) -> Result<Output>;
}

impl Toolbox {
    /// The inner error ends the run, since no later attempt would do better.
    pub async fn new(client: &Client, agent: &Agent) -> Result<Result<Self, Outcome>> {
        let schema = match agent.answer_schema.as_ref().map(Schema::compile).transpose() {
            Ok(schema) => schema,
            Err(cause) => return Ok(Err(failed(Reason::InvalidSpec, cause).by(Blame::User))),
        };
        Ok(fetch_skills(client, &agent.skills).await?.map(|skills| Self { specs: offered(agent), skills, schema }))
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.specs.clone()
    }

    pub fn offers(&self, name: &str) -> bool {
        self.specs.iter().any(|spec| spec.name == name)
    }

    /// What the system prompt has to say of skills and of the answer's shape. It is empty if there are neither.
    pub fn prompt_section(&self) -> String {
        let skills =
            (!self.skills.is_empty()).then(|| skill::prompt_section(&self.skills, self.offers(LoadSkill::NAME)));
        skills.into_iter().chain(self.schema.as_ref().map(Schema::prompt_section)).collect::<Vec<_>>().join("\n\n")
    }

    /// The answer as it is to be stored, or what to tell the model.
    pub fn check_answer(&self, answer: &str) -> Result<String, String> {
        self.schema.as_ref().map_or_else(|| Ok(answer.into()), |schema| schema.check(answer))
    }

    pub async fn run(&self, call: &ToolCall, context: &Context<'_>) -> Result<Output> {
        match self.offers(&call.name).then_some(call.name.as_str()) {
            Some(Bash::NAME) => self.parse_and_run::<Bash>(call, context).await,
            Some(Editor::NAME) => self.parse_and_run::<Editor>(call, context).await,
            Some(Python::NAME) => self.parse_and_run::<Python>(call, context).await,
            Some(LoadSkill::NAME) => self.parse_and_run::<LoadSkill>(call, context).await,
            Some(ReadResource::NAME) => self.parse_and_run::<ReadResource>(call, context).await,
            Some(Submit::NAME) => self.parse_and_run::<Submit>(call, context).await,
            _ => {
                let names = self.specs.iter().map(|spec| spec.name.as_str()).collect::<Vec<_>>().join(", ");
                Ok(Output::error(format!("There is no tool named \"{}\". The tools are: {names}.", quote(&call.name))))
            }
        }
    }

    async fn parse_and_run<T: Tool>(&self, call: &ToolCall, context: &Context<'_>) -> Result<Output> {
        let tool = match parse::<T>(&call.arguments) {
            Ok(tool) => tool,
            Err(mistake) => return Ok(Output::error(mistake)),
        };
        let mut unused = arguments::given::<T>(&call.arguments);
        unused.retain(|name, _| !tool.uses(name));
        if unused.is_empty() {
            return tool.run(self, context).await;
        }
        let properties = T::parameters()["properties"].take();
        let known = properties.as_object().into_iter().flat_map(|all| all.keys()).filter(|name| tool.uses(name));
        let known = known.map(String::as_str).collect::<Vec<_>>().join(", ");
        let names = unused.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let remark = format!("this call has no use for {}; it takes only {known}", quote(&names));
        if tool.needs(&unused, context).await? {
            return Ok(Output::error(format!("Not run: {remark}. Send it again with those alone.")));
        }
        Ok(tool.run(self, context).await?.noting(&format!("ignored: {remark}")))
    }
}

/// Whether running the call a second time could differ from running it once.
pub fn has_effects(call: &ToolCall) -> bool {
    !matches!(call.name.as_str(), LoadSkill::NAME | ReadResource::NAME | Submit::NAME)
        && parse_as::<Editor>(call).is_none_or(|editor| editor.command != Action::View)
}

/// Whether what the call does depends on the shell's state.
pub fn uses_shell(call: &ToolCall) -> bool {
    matches!(call.name.as_str(), Bash::NAME | Python::NAME)
}

/// What approval's patterns are sought in. A call that changes nothing, as a malformed one, has none.
pub fn subject(call: &ToolCall, workspace: &Workspace) -> Option<String> {
    match call.name.as_str() {
        Bash::NAME => parse_as::<Bash>(call).map(|bash| bash.command),
        Python::NAME => parse_as::<Python>(call).map(|python| python.code),
        _ => parse_as::<Editor>(call)?.subject(workspace),
    }
}

/// `Some` for a well-formed call of `submit`, holding its answer as written if it gave one.
pub fn submission(call: &ToolCall) -> Option<Option<String>> {
    parse_as::<Submit>(call).map(|submit| submit.answer)
}

/// Whether the call's result holds instructions, which a summary must not replace.
pub fn survives_compaction(call: &ToolCall) -> bool {
    call.name == LoadSkill::NAME
}

fn offered(agent: &Agent) -> Vec<ToolSpec> {
    let has_skills = !agent.skills.is_empty();
    let with_defaults = [
        (spec::<Bash>(), true),
        (spec::<Editor>(), true),
        (spec::<Python>(), false),
        (spec::<LoadSkill>(), has_skills),
        (spec::<ReadResource>(), has_skills),
        (if agent.answer_from_file { Submit::bare() } else { spec::<Submit>() }, !agent.interactive),
    ];
    let is_chosen = |name, by_default| agent.tools.as_ref().map_or(by_default, |chosen| chosen.contains(name));
    with_defaults
        .iter()
        .filter(|(spec, by_default)| is_chosen(&spec.name, *by_default))
        .map(|(spec, _)| spec.clone())
        .collect()
}

async fn fetch_skills(client: &Client, sources: &[Transfer]) -> Result<Result<Vec<Skill>, Outcome>> {
    if sources.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    let root = settings::skills_dir();
    for source in sources {
        match transfer::fetch(client, source, &root, archive::Limits::SKILLS).await? {
            Ok(stats) => stats.notes.iter().for_each(|note| tracing::warn!(note, "left out of the skills")),
            Err(outcome) => return Ok(Err(outcome)),
        }
    }
    let found = tokio::task::spawn_blocking(move || skills::discover(&root)).await?;
    Ok(found.map_err(|cause| failed(Reason::InputFailed, cause)))
}

fn parse_as<T: Tool>(call: &ToolCall) -> Option<T> {
    (call.name == T::NAME).then(|| parse(&call.arguments).ok()).flatten()
}

fn spec<T: Tool>() -> ToolSpec {
    ToolSpec { name: T::NAME.into(), description: T::DESCRIPTION.into(), parameters: T::parameters() }
}

fn quote(text: &str) -> String {
    text::one_line(text, MAX_QUOTE_BYTES)
}
