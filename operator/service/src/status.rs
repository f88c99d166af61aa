//! The one way in which a status is written.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Changes the status of `object` from `old` to `new`, and fails with a conflict if the object has changed
/// since it was read. Only fields that differ are sent, so those of a later release survive a rollout.
pub async fn write<K, S>(client: &Client, manager: &str, object: &K, old: &S, new: &S) -> kube::Result<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
    S: Serialize,
{
    let mut operations = changes(&json!(old), &json!(new));
    operations.push(json!({"op": "add", "path": "/metadata/resourceVersion", "value": object.resource_version()}));
    let patch = Patch::<()>::Json(serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?);
    let params = PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() };
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    api.patch_status(&object.name_any(), &params, &patch).await
}

/// A field is removed by setting it to null, which the server prunes. A `remove` of a field that another
/// writer had just removed would be reported as a bad patch, and not as the conflict that it is.
fn changes(old: &Value, new: &Value) -> Vec<Value> {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let changed: std::collections::BTreeSet<_> = names.filter(|name| old[name] != new[name]).collect();
    changed.iter().map(|name| json!({"op": "add", "path": format!("/status/{name}"), "value": new[name]})).collect()
}

/// Whether the server answered with this HTTP status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_differ_are_sent() {
        let patch = changes(&json!({"same": 1, "gone": 2, "moved": {"a": 1}}), &json!({"same": 1, "moved": {"b": 1}}));
        let expected = json!([
            {"op": "add", "path": "/status/gone", "value": null},
            {"op": "add", "path": "/status/moved", "value": {"b": 1}},
        ]);
        assert_eq!(json!(patch), expected);
    }
}
