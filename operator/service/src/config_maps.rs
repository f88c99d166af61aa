//! The files that a run takes from a ConfigMap.

use agentrun_crds::{Cause, ConfigMapSource, Input, Reason};
use k8s_openapi::api::core::v1::ConfigMap;

/// Each file's path and content.
pub fn files<'a>(
    config_map: &'a ConfigMap,
    source: &ConfigMapSource,
    input: &Input,
) -> Result<Vec<(String, &'a [u8])>, Cause> {
    let text = config_map.data.iter().flatten().map(|(key, value)| (key, value.as_bytes()));
    let binary = config_map.binary_data.iter().flatten().map(|(key, value)| (key, &value.0[..]));
    let all: std::collections::BTreeMap<_, _> = text.chain(binary).collect();

    let inside = |name: &str| format!("{}/{name}", input.path.as_deref().unwrap_or("."));
    let wanted: Vec<_> = match (&source.key, &source.items) {
        (Some(key), _) => vec![(key, input.file_path(key))],
        (None, Some(items)) => items.iter().map(|item| (&item.key, inside(&item.path))).collect(),
        (None, None) => all.keys().map(|key| (*key, inside(key))).collect(),
    };
    let missing = |key| {
        let keys: Vec<_> = all.keys().collect();
        Cause::new(
            Reason::ConfigMapNotFound,
            format!("ConfigMap {:?} has no key {key:?}. Its keys are {keys:?}.", source.name),
        )
    };
    wanted.into_iter().map(|(key, path)| Ok((path, *all.get(key).ok_or_else(|| missing(key))?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_become_files_where_the_source_says() {
        let config_map = serde_json::from_value(json!({"data": {"a": "1"}, "binaryData": {"b": "Mg=="}})).unwrap();
        let cases = [
            (json!({"name": "c"}), None, "./a=1 ./b=2"),
            (json!({"name": "c"}), Some("in"), "in/a=1 in/b=2"),
            (json!({"name": "c", "key": "b"}), Some("in/x"), "in/x=2"),
            (json!({"name": "c", "key": "b"}), None, "./b=2"),
            (json!({"name": "c", "items": [{"key": "a", "path": "s/x"}]}), Some("in"), "in/s/x=1"),
            (json!({"name": "c", "key": "z"}), None, r#"ConfigMap "c" has no key "z". Its keys are ["a", "b"]."#),
        ];
        for (source, path, expected) in cases {
            let input = Input { path: path.map(Into::into), ..Input::default() };
            let shown = match files(&config_map, &serde_json::from_value(source).unwrap(), &input) {
                Ok(files) => files.iter().map(|(path, bytes)| format!("{path}={}", bytes[0] as char)).collect(),
                Err(cause) => vec![cause.message],
            };
            assert_eq!(shown.join(" "), expected);
        }
    }
}
