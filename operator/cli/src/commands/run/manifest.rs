//! `run -f`: runs and what they refer to, applied on the server, so that applying again re-attaches.

use std::path::Path;

use agentrun_crds::{AgentRun, ModelEndpoint, SandboxProfile};
use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::Value;

use crate::bundle::Bundle;
use crate::cluster::{Cluster, call, object_name};
use crate::{documents, terminal};

const FIELD_MANAGER: &str = "kubectl-agentrun";

pub struct Manifest {
    /// With the runs last, so that they wait for nothing.
    objects: Vec<(ApiResource, Value)>,
    runs: Vec<AgentRun>,
}

impl Manifest {
    pub fn read(path: &Path, namespace: Option<&str>) -> Result<Self> {
        Self::parse(&documents::read(path)?, namespace).with_context(|| format!("can't use {}", path.display()))
    }

    fn parse(text: &str, namespace: Option<&str>) -> Result<Self> {
        let mut manifest = Self { objects: Vec::new(), runs: Vec::new() };
        let objects =
            documents::parse::<Value>(text)?.into_iter().flat_map(|document| match document["items"].as_array() {
                Some(items) if document["kind"] == "List" => items.clone(),
                _ => vec![document],
            });
        for (object, number) in objects.zip(1..) {
            manifest.add(object, namespace).with_context(|| format!("object {number}"))?;
        }
        ensure!(!manifest.runs.is_empty(), "it holds no AgentRun");
        manifest.objects.sort_by_key(|(resource, _)| resource.kind == "AgentRun");
        Ok(manifest)
    }

    fn add(&mut self, object: Value, namespace: Option<&str>) -> Result<()> {
        let resource = match object["kind"].as_str().context("it has no kind")? {
            "AgentRun" => ApiResource::erase::<AgentRun>(&()),
            "ModelEndpoint" => ApiResource::erase::<ModelEndpoint>(&()),
            "SandboxProfile" => ApiResource::erase::<SandboxProfile>(&()),
            "ConfigMap" => ApiResource::erase::<ConfigMap>(&()),
            "Secret" => ApiResource::erase::<Secret>(&()),
            other => bail!(
                "kind {other:?} is not one of AgentRun, ModelEndpoint, SandboxProfile, ConfigMap and Secret: use kubectl apply for it"
            ),
        };
        ensure!(object["apiVersion"] == resource.api_version, "its apiVersion must be {}", resource.api_version);
        let metadata = &object["metadata"];
        let generated = metadata["generateName"].as_str().map(|prefix| format!("{prefix}0"));
        let name = metadata["name"].as_str().or(generated.as_deref()).context("it has no metadata.name")?;
        for name in [name].into_iter().chain(metadata["namespace"].as_str()) {
            object_name(name).map_err(anyhow::Error::msg).with_context(|| format!("{name:?}"))?;
        }
        if let Some((own, asked)) = metadata["namespace"].as_str().zip(namespace) {
            ensure!(own == asked, "it is in namespace {own}, but --namespace says {asked}");
        }
        if resource.kind == "AgentRun" {
            self.runs.push(serde_json::from_value(object.clone()).with_context(|| format!("AgentRun {name}"))?);
        }
        self.objects.push((resource, object));
        Ok(())
    }

    pub fn check_uploads(&self, bundles: &[Bundle]) -> Result<()> {
        for bundle in bundles {
            ensure!(
                self.runs.iter().any(|run| bundle.is_named_by(run)),
                "no run in the manifest names {} as an upload: its sha256 is {}",
                bundle.path.display(),
                bundle.digest
            );
        }
        Ok(())
    }

    pub fn print(&self) -> Result<()> {
        for (resource, object) in &self.objects {
            if resource.kind == "Secret" {
                terminal::note(format!("Secret {} is not shown", object["metadata"]["name"]));
            } else {
                terminal::verbatim(format!("---\n{}", serde_saphyr::to_string(object)?).as_bytes())?;
            }
        }
        Ok(())
    }

    /// Everything is tried first, so that a mistake in one object doesn't leave the runs before it going.
    pub async fn apply(mut self, cluster: &Cluster) -> Result<Vec<AgentRun>> {
        for (_, object) in &mut self.objects {
            let metadata = &mut object["metadata"];
            if let Some(prefix) = metadata["generateName"].as_str().filter(|_| metadata["name"].is_null()) {
                let mut suffix = [0; 4];
                aws_lc_rs::rand::fill(&mut suffix).ok().context("there is no source of randomness")?;
                metadata["name"] = format!("{prefix}{}", hex::encode(suffix)).into();
            }
        }
        let params = PatchParams::apply(FIELD_MANAGER).validation_strict();
        self.send(cluster, &params.clone().dry_run()).await?;
        self.send(cluster, &params).await
    }

    async fn send(&self, cluster: &Cluster, params: &PatchParams) -> Result<Vec<AgentRun>> {
        let mut runs = Vec::new();
        for (resource, object) in &self.objects {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(cluster.namespace());
            let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, resource);
            let applied = call(api.patch(name, params, &Patch::Apply(object))).await;
            let applied = applied.with_context(|| format!("can't apply {} {name}", resource.kind))?;
            if resource.kind == "AgentRun" {
                runs.push(applied.try_parse()?);
            }
        }
        Ok(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "apiVersion: agentrun.dev/v1alpha1\nkind: AgentRun\nmetadata: {name: a, namespace: one}\nspec: {command: [ls]}\n";

    #[test]
    fn runs_come_last_and_empty_documents_are_passed_over() {
        let text =
            format!("---\n{RUN}---\n# nothing\n---\n{{apiVersion: v1, kind: Secret, metadata: {{name: s}}}}\n---\n");
        let kinds: Vec<_> =
            Manifest::parse(&text, None).unwrap().objects.into_iter().map(|(kind, _)| kind.kind).collect();
        assert_eq!(kinds, ["Secret", "AgentRun"]);
    }

    #[test]
    fn a_manifest_that_cannot_be_followed_is_explained() {
        for (text, expected) in [
            ("", "no AgentRun"),
            ("words", "object 1: it has no kind"),
            ("kind: Pod", "use kubectl apply"),
            ("{kind: Secret, apiVersion: v1, metadata: {name: ../x}}", "lower-case"),
            (RUN, "--namespace says two"),
        ] {
            let error = format!("{:#}", Manifest::parse(text, Some("two")).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }
}
