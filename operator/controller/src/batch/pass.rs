//! One pass over a batch: record the runs that have ended, then delete them, then start others.
//!
//! The log is the truth. A result is in it before its run is deleted, and a run that is in it is never made again.

mod make_room;
mod start;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use agentrun_batch::ledger::{Cost, Ledger, Payer};
use agentrun_batch::log::{self, Entry, ItemResult, Plan, Record};
use agentrun_crds::{AgentBatch, AgentRun, Cause, Reason, labels};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use self::make_room::waits_for_quota;
use super::decide::Live;
use super::items::Items;
use super::prices::{self, Pricing};
use super::unit::Recipe;
use super::{plan, unit};
use crate::child::Parent;
use crate::context::{Context, Hindrance};
use crate::run;
use crate::store::Store;

const CONCURRENT_WRITES: usize = 8;
/// Keeps a record far below its limit, at 16 KiB an answer.
const RESULTS_IN_A_RECORD: usize = 100;
/// A run that the cache has not shown this long after it was made or deleted is tried again.
const CACHE_LAG: Duration = Duration::from_secs(5);
/// Other items may want what a fetcher got. One that is gone is made again, and finds its journal.
const FETCHER_LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_secs(60);

/// What is kept about a batch between passes. All of it can be rebuilt from the store.
#[derive(Default)]
pub struct Memory {
    pub ledger: Ledger,
    pub last_used: Option<Instant>,
    items: Items,
    /// When this process last made each open unit's run.
    made: HashMap<usize, Instant>,
    /// When it deleted runs that the cache may still show, by UID.
    deleted: HashMap<String, Instant>,
    /// Units that may have been started by an earlier controller.
    inherited: HashSet<usize>,
    /// Under a budget in dollars: the models that have no prices.
    unlisted: Vec<(usize, Payer)>,
    /// Whether a quota kept the last pass from making a run.
    lacked_room: bool,
    /// Since when every run has been waiting for room for a child.
    stuck_since: Option<Instant>,
    loaded: bool,
}

pub struct Pass<'a> {
    pub context: &'a Context,
    pub batch: &'a AgentBatch,
    pub parent: Parent,
    pub memory: &'a mut Memory,
    /// Every run that the batch owns, as cached.
    pub children: Vec<&'a AgentRun>,
}

impl Pass<'_> {
    pub async fn run(&mut self) -> Result<Live, Hindrance> {
        let plan = self.load().await?;
        self.retry().await?;
        let ended: Vec<_> = self.live().filter(|(_, run)| run.state().is_finished()).collect();
        let id = |run: &AgentRun| run.annotations().get(labels::ITEM).cloned().unwrap_or_default();
        let results = ended.iter().map(|(unit, run)| unit::result(run, about(&plan, *unit, id(run))));
        self.record(results.collect()).await?;
        self.prune().await?;
        if self.batch.spec.cancel == Some(true) {
            self.cancel().await?;
        }
        self.make_room().await?;
        let recipe = Recipe::new(&self.batch.spec);
        self.memory.unlisted = match self.batch.spec.budget.as_ref().and_then(|budget| budget.max_cost_usd) {
            Some(_) => prices::unlisted(self.context, &self.parent.namespace, &recipe).await?,
            None => Vec::new(),
        };
        let refusal = self.start(&plan, &recipe).await?;
        self.memory.lacked_room = refusal.as_ref().is_some_and(|cause| cause.reason == Reason::QuotaExceeded);
        let live = self.tally();
        Ok(Live { trouble: refusal.or(live.trouble), ..live })
    }

    async fn load(&mut self) -> Result<Plan, Hindrance> {
        if !self.memory.loaded {
            self.catch_up().await?;
            // How far an earlier controller had got is not known, only that its window began at the first open unit.
            let widest = self.batch.spec.parallelism.unwrap_or(0).unsigned_abs().max(64) as usize;
            self.memory.inherited = self.memory.ledger.open().take(widest).collect();
        }
        if self.memory.ledger.plan.is_none() {
            let plan = plan::make(self.context, self.batch, &self.parent).await?;
            self.append(Entry::Plan(plan)).await?;
        }
        self.memory.loaded = true;
        Ok(self.memory.ledger.plan.clone().unwrap_or_default())
    }

    async fn catch_up(&mut self) -> Result<(), Hindrance> {
        loop {
            let page = Store(self.context).page(&self.parent.root, self.memory.ledger.records).await?;
            let entries =
                log::parse(&page).map_err(|error| Hindrance::blocked(Reason::Unreadable, error.to_string()))?;
            if entries.is_empty() {
                return Ok(());
            }
            entries.iter().for_each(|entry| self.memory.ledger.apply(entry));
        }
    }

    /// If another controller has written first, this reads what it wrote instead, and the next pass decides anew.
    async fn append(&mut self, entry: Entry) -> Result<(), Hindrance> {
        let record = Record { version: log::VERSION, entry };
        if !Store(self.context)
            .append(&self.parent.root, self.memory.ledger.records, json!(record).to_string().into())
            .await?
        {
            return self.catch_up().await;
        }
        self.memory.ledger.apply(&record.entry);
        Ok(())
    }

    async fn record(&mut self, results: Vec<ItemResult>) -> Result<(), Hindrance> {
        for some in results.chunks(RESULTS_IN_A_RECORD) {
            self.append(Entry::Results(some.to_vec())).await?;
        }
        let Memory { made, ledger, .. } = &mut *self.memory;
        made.retain(|unit, _| ledger.unit(*unit).is_some_and(|unit| unit.ended.is_none()));
        Ok(())
    }

    /// A round opens only when no run is live, which the bound on parallelism relies on.
    async fn retry(&mut self) -> Result<(), Hindrance> {
        let (wanted, ledger) = (self.batch.spec.retries.unwrap_or(0).unsigned_abs(), &self.memory.ledger);
        let at_an_end = (ledger.open().next().is_none() || ledger.is_hopeless()) && self.tally().runs == 0;
        if wanted > ledger.round && at_an_end && self.batch.spec.cancel != Some(true) {
            self.append(Entry::Retry(wanted)).await?;
        }
        Ok(())
    }

    /// The runs that stand for an open unit.
    fn live(&self) -> impl Iterator<Item = (usize, &AgentRun)> {
        self.children.iter().filter_map(|run| {
            let (unit, round) = unit::place(run)?;
            self.memory.ledger.unit(unit).filter(|now| now.ended.is_none() && now.round == round).map(|_| (unit, *run))
        })
    }

    fn tally(&self) -> Live {
        let shown: HashMap<_, _> = self.live().collect();
        let unshown =
            self.memory.made.iter().filter(|(unit, when)| !shown.contains_key(unit) && when.elapsed() < CACHE_LAG);
        let progress = || shown.values().filter_map(|run| run.state().progress.as_ref());
        let held_up = |run: &AgentRun| {
            let status = run.state();
            !status.is_finished() && (run::is_trouble(status) || status.reason == Some(Reason::WaitingForUpload))
        };
        let is_settled = |run: &AgentRun| {
            run.creation_timestamp().is_some_and(|made| jiff::Timestamp::now().duration_since(made.0).as_secs() > 1)
        };
        let troubled = shown.iter().filter(|(_, run)| held_up(run) && is_settled(run)).min_by_key(|(unit, _)| **unit);
        Live {
            runs: shown.len() + unshown.count(),
            tokens: progress().map(|progress| progress.total_tokens.unsigned_abs()).sum(),
            cost_usd: progress().filter_map(|progress| Some(progress.cost_usd?.0)).reduce(|a, b| a + b),
            pricing: self.pricing(),
            trouble: troubled.map(|(_, run)| {
                let (reason, message) = (run.state().reason.clone(), run.state().message.clone());
                Cause::new(
                    reason.unwrap_or_default(),
                    format!("Run {} waits: {}", run.name_any(), message.unwrap_or_default()),
                )
            }),
        }
    }

    fn pricing(&self) -> Pricing {
        let (ledger, Some(plan)) = (&self.memory.ledger, &self.memory.ledger.plan) else { return Pricing::Known };
        prices::standing(&self.memory.unlisted, &plan.variants, |(variant, payer)| {
            let own = self.live().filter(|(unit, _)| payer == Payer::Model && plan.locate(*unit).2 == variant);
            let spent = own.filter_map(|(_, run)| run.state().progress.as_ref());
            let shown = spent.map(|spent| Cost::of(spent.steps > 0, spent.cost_usd.map(|cost| cost.0)));
            shown.fold(ledger.cost((variant, payer)), Cost::max)
        })
    }

    async fn prune(&mut self) -> Result<(), Hindrance> {
        let (ledger, now) = (&self.memory.ledger, jiff::Timestamp::now());
        let has_inputs = |run: &AgentRun| run.state().start_time.is_some() || run.state().result.is_some();
        let is_room_wanted = (self.memory.lacked_room || self.live().any(|(_, run)| waits_for_quota(run)))
            && self.live().all(|(_, run)| has_inputs(run));
        let is_spent = |run: &AgentRun| match unit::place(run) {
            // A run from a later round than this ledger knows of is another controller's, and is left alone.
            Some((unit, round)) => {
                ledger.unit(unit).is_some_and(|now| round < now.round || (round == now.round && now.ended.is_some()))
            }
            None => {
                let is_old = run
                    .state()
                    .completion_time
                    .as_ref()
                    .is_some_and(|end| is_room_wanted || now.duration_since(end.0) > FETCHER_LIFETIME);
                is_old || ledger.open().next().is_none()
            }
        };
        self.memory.deleted.retain(|_, when| when.elapsed() < CACHE_LAG);
        let spent = self
            .children
            .iter()
            .filter(|run| is_spent(run) && !self.memory.deleted.contains_key(&run.uid().unwrap_or_default()));
        let spent: Vec<_> = spent.map(|run| (run.name_any(), run.uid().unwrap_or_default())).collect();
        let (context, namespace) = (self.context, &self.parent.namespace);
        let delete = |(name, uid): (String, String)| async move {
            context.delete::<AgentRun>(namespace, &name, Some(uid)).await
        };
        stream::iter(spent.clone()).map(delete).buffer_unordered(CONCURRENT_WRITES).try_collect::<()>().await?;
        self.memory.deleted.extend(spent.into_iter().map(|(_, uid)| (uid, Instant::now())));
        Ok(())
    }

    async fn cancel(&self) -> Result<(), Hindrance> {
        let (api, patch) =
            (self.context.api::<AgentRun>(&self.parent.namespace), Patch::Merge(json!({"spec": {"cancel": true}})));
        let names: Vec<_> =
            self.live().filter(|(_, run)| run.spec.cancel != Some(true)).map(|(_, run)| run.name_any()).collect();
        for name in names {
            api.patch_metadata(&name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}

/// A result that so far only names its unit.
fn about(plan: &Plan, unit: usize, id: String) -> ItemResult {
    let (_, sample, variant) = plan.locate(unit);
    ItemResult { unit, id, sample, variant: plan.variants[variant].clone(), ..ItemResult::default() }
}
