//! The checks that create runs.

use std::time::Duration;

use agentrun_crds::{AgentRun, AgentRunSpec, Limits, Phase, Reason, SandboxSpec};
use anyhow::{Context, Result, anyhow, ensure};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::{Report, installation};
use crate::cluster::{Cluster, call};
use crate::gateway::Gateway;
use crate::options::model::Model;
use crate::{follow, launch, render};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MODEL_DEADLINE_SECONDS: i32 = 90;

pub struct Probes<'a> {
    cluster: &'a Cluster,
    sandbox: Option<SandboxSpec>,
    timeout: Duration,
    interrupted: CancellationToken,
    created: Vec<String>,
}

impl<'a> Probes<'a> {
    pub fn new(
        cluster: &'a Cluster,
        sandbox: Option<SandboxSpec>,
        timeout: Duration,
        interrupted: CancellationToken,
    ) -> Self {
        Self { cluster, sandbox, timeout, interrupted, created: Vec::new() }
    }

    /// Stops at a fault that would make every later check fail too.
    pub async fn check(&mut self, report: &mut Report, model: Option<Model>) -> Result<()> {
        let seen = match self.controller().await {
            Ok(seen) => seen,
            Err(fault) => return report.add("Controller", Err(fault)).map(drop),
        };
        report.add("Controller", Ok(format!("it serves namespace {}", self.cluster.namespace())))?;
        report.add("Gateway", self.gateway(&seen).await)?;

        let command = ["sh", "-c", ":"].map(String::from).into();
        let run = self.create(AgentRunSpec { command: Some(command), ..Default::default() }, None).await?;
        let run = self.wait(&run, self.timeout, |run| run.state().resolved.is_some() || is_stuck(run)).await?;
        let Some(resolved) = &run.state().resolved else {
            let no_class = run.state().reason == Some(Reason::RuntimeClassNotFound);
            return report
                .add(if no_class { "RuntimeClass" } else { "Sandbox" }, Err(anyhow!(render::state(run.state()))))
                .map(drop);
        };
        let class = resolved.sandbox.runtime_class_name.as_deref().unwrap_or("the nodes' default");
        report.add("RuntimeClass", Ok(format!("sandboxes use {class}")))?;
        if !report.add_if_allowed("Storage", installation::storage(self.cluster, &resolved.sandbox).await)? {
            return Ok(());
        }

        let run = self.wait(&run, self.timeout, is_stuck).await?;
        if let Some(checked) = run.state().isolation.clone() {
            let finding = if checked.verified { Ok(checked.message) } else { Err(anyhow!(checked.message)) };
            if !report.add("Isolation", finding)? {
                return Ok(());
            }
        }
        let code = run.state().result.as_ref().and_then(|result| result.exit_code);
        let ran = code.map(|_| "a program ran in it".into()).with_context(|| render::state(run.state()));
        if !report.add("Sandbox", ran)? {
            return Ok(());
        }
        if let Some(model) = model {
            let finding = self.model(model).await;
            report.add("Model", finding)?;
        }
        Ok(())
    }

    /// A run that is cancelled from the start gets a status, but no pod.
    async fn controller(&mut self) -> Result<AgentRun> {
        let spec = AgentRunSpec { command: Some(vec!["true".into()]), cancel: Some(true), ..Default::default() };
        let run = self.create(spec, None).await?;
        let run = self.wait(&run, ANSWER_TIMEOUT.min(self.timeout), |run| run.state().gateway.is_some()).await?;
        ensure!(
            run.state().gateway.is_some(),
            "it did not notice a new run. Check that it is running, and that the chart's `namespaces` is empty or lists {}",
            self.cluster.namespace()
        );
        Ok(run)
    }

    async fn gateway(&self, run: &AgentRun) -> Result<String> {
        let mut gateway = Gateway::of(self.cluster, run)?;
        gateway.patience = Duration::from_secs(5);
        let fix = "Its pod must be ready, and the API server must be able to reach that pod on port 8081";
        gateway.page(0, false).await.map_err(|error| anyhow!("{error:#}. {fix}"))?;
        Ok("it answers through the API server".into())
    }

    async fn model(&mut self, model: Model) -> Result<String> {
        let name = model.spec.name.clone();
        let spec = AgentRunSpec {
            prompt: Some("Call submit with the answer: ok".into()),
            model: Some(model.spec),
            limits: Some(Limits {
                max_steps: Some(1),
                deadline_seconds: Some(MODEL_DEADLINE_SECONDS),
                ..Default::default()
            }),
            ..Default::default()
        };
        let run = self.create(spec, model.api_key.as_deref()).await?;
        let run = self.wait(&run, self.timeout, is_stuck).await?;
        let status = run.state();
        ensure!(
            status.progress.as_ref().is_some_and(|progress| progress.steps > 0),
            "{}. Check the model's name and key, and that the gateway's pod can reach its URL",
            render::state(status).trim_end_matches('.')
        );
        let submitted = status.phase == Some(Phase::Succeeded);
        Ok(format!(
            "{name} {}",
            if submitted { "answered with a tool call" } else { "answered, but did not call submit as asked" }
        ))
    }

    async fn create(&mut self, spec: AgentRunSpec, api_key: Option<&str>) -> Result<AgentRun> {
        let mut run = AgentRun { spec: AgentRunSpec { sandbox: self.sandbox.clone(), ..spec }, ..Default::default() };
        run.metadata.generate_name = Some("doctor-".into());
        let run = launch::create(self.cluster, run, api_key).await?;
        self.created.push(run.name_any());
        Ok(run)
    }

    /// The run when it has ended or `enough` holds, or else as it stands after `limit`.
    async fn wait(&self, run: &AgentRun, limit: Duration, enough: impl Fn(&AgentRun) -> bool) -> Result<AgentRun> {
        let watching = follow::until(self.cluster, run, |run| run.state().is_finished() || enough(run));
        match self
            .interrupted
            .run_until_cancelled(tokio::time::timeout(limit, watching))
            .await
            .context("interrupted")?
        {
            Ok(run) => run,
            Err(_) => self.cluster.run(&run.name_any()).await,
        }
    }

    pub async fn clean_up(self) -> Result<String> {
        for name in &self.created {
            let deleted = call(self.cluster.runs().delete(name, &Default::default())).await;
            deleted.with_context(|| format!("delete these runs yourself: {}", self.created.join(" ")))?;
        }
        Ok("no probe is left".into())
    }
}

/// It waits for something that only a person can put right.
fn is_stuck(run: &AgentRun) -> bool {
    use Reason::*;
    matches!(
        run.state().reason,
        Some(
            ClaimNotFound
                | ConfigMapNotFound
                | EndpointNotFound
                | GatewayNotFound
                | PricingNotFound
                | ProfileNotFound
                | RuntimeClassNotFound
                | SecretNotFound
                | Invalid
                | ImagePullFailed
                | NotAllowed
                | PodRejected
                | QuotaExceeded
        )
    )
}
