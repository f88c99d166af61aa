//! The controller: it turns AgentRuns into pods, and pods' fates into phases. It listens to no sandbox.

mod child;
mod conditions;
mod context;
mod events;
mod fetch;
mod identity;
mod isolation;
mod names;
mod pod;
mod resolve;
mod run;
mod sources;

use std::sync::Arc;

use agentrun_service::process;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let (config, client) = process::start().await?;
    let context = Arc::new(context::Context::new(client, config));
    let controllers = context.config.scopes().into_iter().map(|scope| run::control(context.clone(), scope));
    // Every write stands alone, so stopping between any two of them is safe and nothing needs to drain.
    tokio::select! {
        _ = futures::future::join_all(controllers) => anyhow::bail!("the watches ended"),
        served = process::serve_admin(|| true) => served,
        stopped = process::stopped() => stopped,
    }
}
