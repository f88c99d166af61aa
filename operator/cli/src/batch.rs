//! A batch's results, and the runs behind them, which the cluster no longer has.

use std::collections::BTreeMap;

use agentrun_batch::dataset::Item;
use agentrun_batch::log::{Entry, ItemResult, Plan};
use agentrun_batch::template;
use agentrun_crds::{AgentBatch, AgentRun, Phase, Reason};
use agentrun_protocol::patch::merge;
use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;

use crate::cluster::Cluster;
use crate::gateway::Gateway;

pub struct Batch {
    pub object: AgentBatch,
    pub plan: Plan,
    /// The latest try of each unit that has ended, in the dataset's order.
    pub results: Vec<ItemResult>,
    gateway: Gateway,
}

/// Which of a batch's runs is meant.
#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "A run of abatch/NAME")]
pub struct Selector {
    /// The item's id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    item: Option<String>,
    /// The sample's number, from 0
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
    /// The variant's name
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

impl Selector {
    /// The one result that matches or, with `best`, the first of those with the highest score.
    pub fn pick<'a>(&self, results: &'a [ItemResult], best: bool) -> Result<&'a ItemResult> {
        let matches = |result: &&ItemResult| {
            self.item.as_ref().is_none_or(|id| *id == result.id)
                && self.sample.is_none_or(|sample| sample == result.sample)
                && self.variant.as_ref().is_none_or(|name| *name == result.variant)
        };
        let found: Vec<_> = results.iter().filter(matches).collect();
        let first = *found.first().context("no run that has ended matches; `results --format csv` lists them")?;
        if best {
            let scored = found.iter().rev().filter_map(|result| Some((result.score?, *result)));
            return Ok(scored.max_by(|a, b| a.0.total_cmp(&b.0)).context("no run has a score, so none is best")?.1);
        }
        let open = [
            ("--item", found.iter().any(|result| result.id != first.id)),
            ("--sample", found.iter().any(|result| result.sample != first.sample)),
            ("--variant", found.iter().any(|result| result.variant != first.variant)),
        ];
        let open: Vec<_> = open.into_iter().filter_map(|(flag, differs)| differs.then_some(flag)).collect();
        ensure!(open.is_empty(), "{} runs match; choose one with {}", found.len(), open.join(" and "));
        Ok(first)
    }
}

impl Batch {
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        Self::of(cluster, cluster.batch(name).await?).await
    }

    pub async fn of(cluster: &Cluster, object: AgentBatch) -> Result<Self> {
        let (name, gateway) = (object.name_any(), Gateway::of_batch(cluster, &object)?);
        let (mut plan, mut latest, mut from) = (None, BTreeMap::new(), 0);
        loop {
            let page = gateway.log_page(from).await?;
            if page.is_empty() {
                break;
            }
            from += page.len();
            for entry in page {
                match entry {
                    Entry::Plan(found) => plan = Some(found),
                    Entry::Results(some) => latest.extend(some.into_iter().map(|result| (result.unit, result))),
                    Entry::Retry(_) => {}
                }
            }
        }
        let plan = plan.with_context(|| format!("{name} has no results. {}", state(&object)))?;
        Ok(Self { object, plan, results: latest.into_values().collect(), gateway })
    }

    /// Where a result's journal and files are.
    pub fn data_of(&self, result: &ItemResult) -> Result<Gateway> {
        if result.run.is_empty() {
            bail!("item {:?} never had a run. {}: {}", result.id, result.reason, result.message);
        }
        Ok(self.gateway.child(&result.run, result.outputs_attempt.unwrap_or_default()))
    }

    /// The pruned run, as far as the template and its result tell.
    pub async fn run_of(&self, result: &ItemResult) -> Result<AgentRun> {
        let (page, line) = self.plan.page_of(self.plan.locate(result.unit).0);
        let line = self.gateway.dataset_line(page, line).await?;
        self.run_from(&serde_json::from_str(&line).context("the batch's stored dataset is damaged")?, result)
    }

    pub async fn items(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for page in &self.plan.pages {
            items.extend(self.gateway.dataset(&page.sha256).await?);
        }
        Ok(items)
    }

    /// The same as [`Self::run_of`], for one who has the result's item.
    pub fn run_from(&self, item: &Item, result: &ItemResult) -> Result<AgentRun> {
        let (.., variant) = self.plan.locate(result.unit);
        let mut spec = json!(self.object.spec.template);
        if let Some(patch) = self.object.spec.variants.iter().flatten().nth(variant).and_then(|it| it.patch.as_ref()) {
            merge(&mut spec, &json!(patch));
        }
        let ItemResult { run, succeeded, reason, message, answer, .. } = result;
        Ok(serde_json::from_value(json!({
            "metadata": {"name": run, "namespace": self.object.namespace(), "uid": format!("{}/{run}", self.object.uid().unwrap_or_default())},
            "spec": template::render(&spec, &item.fields, result.sample.try_into()?)?,
            "status": {
                "phase": if *succeeded { Phase::Succeeded } else { Phase::Failed },
                "reason": reason,
                "message": message,
                "result": {"succeeded": succeeded, "reason": reason, "message": message, "answer": answer},
            },
        }))?)
    }
}

pub fn lacks_dataset(batch: &AgentBatch) -> bool {
    batch.state().reason == Some(Reason::WaitingForUpload)
}

/// The status in a line.
pub fn state(batch: &AgentBatch) -> String {
    let status = batch.state();
    format!("{}: {}", status.reason.as_deref().unwrap_or_default(), status.message.as_deref().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_picks_one_run_or_names_the_flag_that_is_missing() {
        let result = |(unit, (id, sample, score)): (usize, (&str, usize, Option<f64>))| ItemResult {
            unit,
            id: id.into(),
            sample,
            score,
            ..ItemResult::default()
        };
        let rows = [("a", 0, Some(0.5)), ("a", 1, Some(1.0)), ("b", 0, Some(1.0)), ("c", 0, None)];
        let results: Vec<_> = rows.into_iter().enumerate().map(result).collect();
        let pick = |item: Option<&str>, sample, best| {
            let selector = Selector { item: item.map(Into::into), sample, variant: None };
            selector.pick(&results, best).map(|result| result.unit).map_err(|error| error.to_string())
        };
        assert_eq!(pick(Some("a"), Some(0), false), Ok(0));
        assert_eq!(pick(None, None, true), Ok(1));
        assert_eq!(pick(Some("a"), None, false), Err("2 runs match; choose one with --sample".into()));
        assert!(pick(Some("c"), None, true).unwrap_err().contains("no run has a score"));
        assert!(pick(Some("d"), None, false).unwrap_err().contains("no run that has ended"));
    }
}
