//! Gets a batch's dataset from wherever its spec says.

use agentrun_batch::dataset::{self, MAX_BYTES, Rows};
use agentrun_crds::{AgentBatch, AgentRun, Dataset, DatasetKey, Input};
use agentrun_protocol::archive;
use agentrun_protocol::wire::OUTPUTS;
use agentrun_service::config_maps;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::plan::invalid;
use crate::child::{self, Parent};
use crate::context::{Context, Hindrance};
use crate::resolve::{WAITING_FOR_RUN, WAITING_FOR_UPLOAD, referred};
use crate::store::Store;
use crate::{fetch, sources};

/// The dataset's file may be one among a run's outputs, all of which are read.
const MAX_ARCHIVE_BYTES: usize = MAX_BYTES + (1 << 20);

pub async fn rows(context: &Context, batch: &AgentBatch, parent: &Parent) -> Result<Rows, Hindrance> {
    match &batch.spec.dataset {
        None => Ok(vec![(1, json!({}))]),
        Some(Dataset { items: Some(items), .. }) => Ok((1..).zip(items.iter().cloned().map(Value::Object)).collect()),
        Some(source) => dataset::read(&file(context, batch, parent, source).await?).map_err(invalid),
    }
}

async fn file(context: &Context, batch: &AgentBatch, parent: &Parent, source: &Dataset) -> Result<Vec<u8>, Hindrance> {
    let namespace = &parent.namespace;
    if let Some(wanted) = &source.config_map {
        return from_config_map(&referred(context, namespace, &wanted.name, config_maps::NOT_FOUND).await?, wanted);
    }
    if let Some(upload) = &source.upload {
        let found =
            Store(context).get(&format!("uploads/{namespace}/{}.tar", upload.sha256), MAX_ARCHIVE_BYTES).await?;
        let send = format!("kubectl agentrun upload -n {namespace} abatch/{} PATH", batch.name_any());
        let archive = found.ok_or_else(|| {
            Hindrance::blocked(WAITING_FOR_UPLOAD, format!("The dataset has not arrived. Send it: {send}"))
        })?;
        return extract(&archive, None);
    }
    if let Some(from) = &source.from_run {
        let run = sources::succeeded(referred(context, namespace, &from.name, WAITING_FOR_RUN).await?)?;
        return extract(&outputs(context, &run).await?, from.path.as_deref());
    }
    let input = Input { url: source.url.clone(), secret_ref: source.secret_ref.clone(), ..Input::default() };
    let wanted = fetch::child(parent, &input, &context.config.sandbox, &context.config.policy);
    let fetcher = child::ensure(context, &wanted.ok_or_else(|| invalid("it names no source"))?).await?;
    extract(&outputs(context, &sources::fetched(fetcher, "dataset")?).await?, None)
}

fn from_config_map(found: &ConfigMap, wanted: &DatasetKey) -> Result<Vec<u8>, Hindrance> {
    let source = agentrun_crds::ConfigMapSource { name: wanted.name.clone(), key: wanted.key.clone(), items: None };
    match config_maps::files(found, &source, &Input::default()).map_err(Hindrance::Blocked)?[..] {
        [(_, bytes)] => Ok(bytes.to_vec()),
        ref all => Err(Hindrance::blocked(
            config_maps::NOT_FOUND,
            format!(
                "ConfigMap {:?} has {} keys, and dataset.configMap.key does not say which to read.",
                wanted.name,
                all.len()
            ),
        )),
    }
}

async fn outputs(context: &Context, run: &AgentRun) -> Result<Vec<u8>, Hindrance> {
    let none = || invalid(format!("AgentRun {:?} left no outputs", run.name_any()));
    let stored = sources::outputs_of(run, String::new()).ok_or_else(none)?;
    let path = format!("{}/{OUTPUTS}-{}.tar", stored.data_path, stored.attempt);
    Store(context).get(&path, MAX_ARCHIVE_BYTES).await?.ok_or_else(none)
}

fn extract(archive: &[u8], path: Option<&str>) -> Result<Vec<u8>, Hindrance> {
    if archive.len() > MAX_ARCHIVE_BYTES {
        return Err(invalid(format!("together with the files beside it, it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let files = archive::files_in(archive).map_err(invalid)?;
    let is_wanted = |name: &str| path.is_none_or(|path| path.trim_start_matches("./") == name);
    match files.iter().filter(|(name, _)| is_wanted(name)).collect::<Vec<_>>()[..] {
        [(_, bytes)] => Ok(bytes.to_vec()),
        _ => {
            let names: Vec<_> = files.iter().take(10).map(|(name, _)| name).collect();
            Err(invalid(format!("it must be exactly one file, and the source has {names:?}; fromRun.path picks one")))
        }
    }
}
