//! `doctor`: looks at the installation, and then proves it with real runs.

mod installation;
mod probes;

use std::time::Duration;

use anyhow::Result;

use crate::cluster::{Flags, refusal};
use crate::options::environment;
use crate::options::model::ModelFlags;
use crate::options::sandbox::SandboxFlags;
use crate::options::settings::Settings;
use crate::{interrupt, terminal};

#[derive(clap::Args)]
#[command(mut_group("ModelFlags", |group| group.requires("llm_name")))]
#[command(after_help = "With --llm-name, the model is checked too, at the cost of one short call.")]
pub struct Args {
    /// How long to wait for each probe, whose image may have to be pulled
    #[arg(long, value_name = "N", default_value_t = 300)]
    timeout_seconds: u32,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl Args {
    /// Whether no fault was found.
    pub async fn execute(self, flags: &Flags) -> Result<bool> {
        let model =
            self.model.llm_name.as_ref().map(|_| self.model.resolve(&Settings::default(), &environment)).transpose()?;
        let cluster = flags.connect().await?;
        let mut report = Report::default();
        if !report.add("CRDs", installation::definitions(&cluster).await)? {
            return Ok(false);
        }
        report.add_if_allowed("Operator", installation::operator(&cluster).await)?;

        let (interrupted, _going) = interrupt::listen()?;
        let timeout = Duration::from_secs(self.timeout_seconds.into());
        let mut probes = probes::Probes::new(&cluster, self.sandbox.spec(None), timeout, interrupted);
        let checked = probes.check(&mut report, model).await;
        report.add("Clean-up", probes.clean_up().await)?;
        checked.map(|()| report.faults == 0)
    }
}

#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    /// Prints a finding, and returns whether it is good. A fault's text includes its fix.
    fn add(&mut self, check: &str, finding: Result<String>) -> Result<bool> {
        self.faults += usize::from(finding.is_err());
        match &finding {
            Ok(words) => Self::print("ok", check, words)?,
            Err(error) => Self::print("FAULT", check, &format!("{error:#}"))?,
        }
        Ok(finding.is_ok())
    }

    /// For what only an administrator may look at. Not being one is no fault.
    fn add_if_allowed(&mut self, check: &str, finding: Result<String>) -> Result<bool> {
        match finding {
            Err(error) if refusal(&error) == Some(403) => {
                Self::print("unknown", check, &format!("{error:#}")).map(|()| true)
            }
            finding => self.add(check, finding),
        }
    }

    fn print(verdict: &str, check: &str, words: &str) -> Result<()> {
        terminal::line(format!("{verdict:<8}{check:<15}{words}"))
    }
}
