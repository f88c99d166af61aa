//! `trajectory NAME [--format atif]`

use anyhow::Result;

use crate::cluster::{Flags, run_name};
use crate::gateway::Gateway;
use crate::{export, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The run, which may still be going
    #[arg(value_parser = run_name)]
    name: String,
    /// The shape of the JSON
    #[arg(long, value_enum, default_value_t = Format::LlmInSandbox)]
    format: Format,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    /// The trajectory.json that `run` writes
    LlmInSandbox,
    /// The Agent Trajectory Interchange Format, version 1.8
    Atif,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let cluster = flags.connect().await?;
        let run = cluster.run(&self.name).await?;
        let journal = Gateway::of(&cluster, &run)?.journal().await?;
        terminal::out(&terminal::json(&match self.format {
            Format::LlmInSandbox => export::steps::trajectory(&run, &journal),
            Format::Atif => export::atif::trajectory(&run, &journal),
        }))
    }
}
