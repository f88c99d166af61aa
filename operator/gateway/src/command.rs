//! What an administrator can run in the gateway's container. The right to do so is that to `kubectl exec` there.

use std::io::Write;
use std::time::Duration;

use agentrun_service::config::Config;
use anyhow::{Result, bail, ensure};

use crate::store::Store;
use crate::sweep::Sweeper;

pub async fn execute(words: &[String], config: &Config, client: &kube::Client) -> Result<()> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let only = match words[..] {
        ["purge-deleted", "--all-namespaces"] => None,
        ["purge-deleted", namespace] => {
            let served = config.scopes().iter().any(|scope| scope.contains(namespace));
            ensure!(served && crate::reader::is_name(namespace), "this gateway serves no namespace {namespace:?}");
            Some(namespace)
        }
        _ => bail!("usage: agentrun-gateway CONFIG purge-deleted (NAMESPACE | --all-namespaces)"),
    };
    let sweeper = Sweeper { config, client, store: &Store::open(config).await?, grace: Duration::ZERO };
    let removed = sweeper.sweep(only).await.map_err(|error| error.0)?;
    Ok(writeln!(std::io::stdout(), "Folders and uploads removed: {removed}")?)
}
