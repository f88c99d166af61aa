//! `run`: from flags or a manifest to a folder of results.

mod manifest;
mod results;
mod task;

use std::path::PathBuf;

use agentrun_crds::{AgentRun, Phase};
use agentrun_protocol::archive::Limits;
use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::manifest::Manifest;
use crate::bundle::Bundle;
use crate::cluster::{Cluster, Flags};
use crate::documents::local_path;
use crate::options::environment;
use crate::options::model::ModelFlags;
use crate::options::sandbox::{LimitFlags, SandboxFlags};
use crate::render::{self, Transcript};
use crate::{export, follow, interrupt, launch, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Flags may be spelt with _ or -. Steps go to standard error, and the answer to standard output."
)]
pub struct Args {
    /// Apply this manifest (- for standard input) and follow its runs
    #[arg(short, long, value_name = "FILE", value_parser = local_path)]
    #[arg(conflicts_with_all = ["TaskFlags", "ModelFlags", "SandboxFlags", "LimitFlags"])]
    filename: Option<PathBuf>,
    /// A folder or file to copy into the sandbox's input directory
    #[arg(long, value_name = "DIR", value_parser = local_path)]
    input_dir: Vec<PathBuf>,
    /// A skill's folder, or a folder of skills; may be repeated
    #[arg(long, value_name = "DIR", value_parser = local_path)]
    skill: Vec<PathBuf>,
    /// Where the folder with files/ and trajectory.json is made
    #[arg(long, value_name = "DIR", default_value = "output", value_parser = local_path)]
    output_dir: PathBuf,
    /// Also write request_NNN.json and response_NNN.json, rebuilt from the journal
    #[arg(long)]
    save_litellm_response: bool,
    /// Print the YAML, and create nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the run's name and leave, once its files are uploaded
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    task: task::TaskFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

enum Plan {
    Task(Box<task::Task>),
    Manifest(Manifest),
}

impl Args {
    /// Whether every run succeeded.
    pub async fn execute(self, flags: &Flags) -> Result<bool> {
        let started = Timestamp::now();
        // Whatever can be found wrong on this machine is found before anything is created.
        let mut plan = match &self.filename {
            Some(path) => Plan::Manifest(Manifest::read(path, flags.namespace.as_deref())?),
            None => Plan::Task(Box::new(task::Task::new(&self, &environment)?)),
        };
        let read =
            |paths: &[PathBuf], limits| paths.iter().map(|path| Bundle::read(path, limits)).collect::<Result<Vec<_>>>();
        let inputs = read(&self.input_dir, Limits::FILES).context("--input-dir")?;
        let skills = read(&self.skill, Limits::SKILLS).context("--skill")?;
        let bundles = [inputs.as_slice(), &skills].concat();
        match &mut plan {
            Plan::Task(task) => task.attach(&inputs, &skills)?,
            Plan::Manifest(manifest) => manifest.check_uploads(&bundles)?,
        }
        if self.dry_run {
            match plan {
                Plan::Task(task) => task.print(flags.namespace.as_deref(), &bundles)?,
                Plan::Manifest(manifest) => manifest.print()?,
            }
            return Ok(true);
        }

        let cluster = flags.connect().await?;
        let (interrupted, going) = interrupt::listen()?;
        let runs = match plan {
            Plan::Task(task) => vec![launch::create(&cluster, task.run, task.api_key.as_deref()).await?],
            Plan::Manifest(manifest) => manifest.apply(&cluster).await?,
        };
        for run in &runs {
            terminal::note(format!("AgentRun {} in namespace {}", run.name_any(), run.namespace().unwrap_or_default()));
        }
        tokio::select! {
            biased;
            Err(error) = cancel_when(&interrupted, going, &cluster, &runs) => Err(error),
            outcome = self.attend(&cluster, &runs, &bundles, &interrupted, started) => outcome,
        }
    }

    async fn attend(
        &self,
        cluster: &Cluster,
        runs: &[AgentRun],
        bundles: &[Bundle],
        interrupted: &CancellationToken,
        started: Timestamp,
    ) -> Result<bool> {
        let uploads = async {
            for run in runs {
                for bundle in bundles {
                    bundle.send(cluster, run).await.with_context(|| format!("{} still waits", run.name_any()))?;
                }
            }
            anyhow::Ok(())
        };
        interrupted.run_until_cancelled(uploads).await.transpose()?;
        if self.detach && !interrupted.is_cancelled() {
            return runs.iter().try_for_each(|run| terminal::line(run.name_any())).map(|()| true);
        }
        let mut succeeded = true;
        for run in runs {
            let name = run.name_any();
            let followed = self.follow(cluster, run, started).await;
            succeeded &=
                followed.with_context(|| format!("lost track of {name}; `logs` and `get-files` can pick it up"))?;
        }
        Ok(succeeded)
    }

    async fn follow(&self, cluster: &Cluster, run: &AgentRun, started: Timestamp) -> Result<bool> {
        // Not before the uploads, since it may be inside an uploaded folder.
        let folder = results::new_folder(&self.output_dir, started)?;
        let (mut transcript, mut journal) = (Transcript::default(), Vec::new());
        let run = follow::to_end(cluster, run, |entry| {
            terminal::progress(&transcript.next(&entry.event));
            journal.push(entry);
            Ok(())
        })
        .await?;
        terminal::note(render::ending(&run));
        results::write(&folder, &run, &journal, self.save_litellm_response)?;
        super::get_files::fetch(cluster, &run, &folder.join("files")).await?;
        if let Some(answer) = export::answer(&run, &journal) {
            terminal::line(answer.strip_suffix('\n').unwrap_or(answer))?;
        }
        Ok(run.state().phase == Some(Phase::Succeeded))
    }
}

async fn cancel_when(
    interrupted: &CancellationToken,
    going: DropGuard,
    cluster: &Cluster,
    runs: &[AgentRun],
) -> Result<()> {
    interrupted.cancelled().await;
    terminal::note("Cancelling, and then fetching the outputs. Press Ctrl-C again to leave without them.");
    let cancelled = futures::future::join_all(runs.iter().map(|run| launch::cancel(cluster, run))).await;
    cancelled.into_iter().collect::<Result<()>>().map(|()| drop(going))
}
