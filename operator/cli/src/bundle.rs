//! Files on this machine that a run names by digest. They are read twice, to hash and to send, and never held.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentrun_crds::{AgentRun, Input, Upload};
use agentrun_protocol::archive::{self, Limits, Links, Stats};
use anyhow::{Context, Result, anyhow};
use aws_lc_rs::digest;

use crate::cluster::Cluster;
use crate::gateway::Gateway;
use crate::{follow, render, terminal};

#[derive(Clone)]
pub struct Bundle {
    pub path: PathBuf,
    pub digest: String,
    limits: Limits,
    stats: Stats,
}

impl Bundle {
    pub fn read(path: &Path, limits: Limits) -> Result<Self> {
        let mut bundle = Self { path: path.into(), digest: String::new(), limits, stats: Stats::default() };
        let mut hasher = Hasher(digest::Context::new(&digest::SHA256));
        bundle.stats = bundle.write(&mut hasher).map_err(|error| anyhow!("can't upload {error}"))?;
        bundle.digest = hex::encode(hasher.0.finish());
        terminal::progress(&render::skipped(&bundle.stats));
        Ok(bundle)
    }

    pub fn write(&self, out: impl Write) -> Result<Stats, archive::Error> {
        archive::pack(&self.path, &[], Links::Confined, self.limits, out)
    }

    pub fn input(&self, path: Option<String>) -> Input {
        Input { path, upload: Some(Upload { sha256: self.digest.clone() }), ..Input::default() }
    }

    pub fn is_named_by(&self, run: &AgentRun) -> bool {
        run.sources().any(|(_, source)| source.upload.as_ref().is_some_and(|upload| upload.sha256 == self.digest))
    }

    /// Does nothing unless the run waits for these files.
    pub async fn send(&self, cluster: &Cluster, run: &AgentRun) -> Result<()> {
        let run = follow::until(cluster, run, |run| run.state().gateway.is_some()).await?;
        if run.state().is_finished() || !run.missing_uploads().any(|digest| *digest == self.digest) {
            return Ok(());
        }
        terminal::note(format!("Uploading {} ({})", self.path.display(), render::amount(&self.stats)));
        let sent = Gateway::of(cluster, &run)?.upload(self).await;
        sent.with_context(|| format!("can't upload {}, which must not change meanwhile", self.path.display()))?;
        // For a moment the status still asks for these files, and showing that would only confuse.
        let noticed = |run: &AgentRun| !run.state().message.as_ref().is_some_and(|words| words.contains(&self.digest));
        let _ = tokio::time::timeout(Duration::from_secs(5), follow::until(cluster, &run, noticed)).await;
        Ok(())
    }
}

struct Hasher(digest::Context);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
