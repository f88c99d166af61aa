//! Judges a finished run by its answer file, its journal and the model's own records. All share the node's clock.

use std::time::{Duration, SystemTime};

use agentrun_crds::AgentRunStatus;
use agentrun_e2e::script::Fault;
use agentrun_e2e::server::Request;
use agentrun_protocol::journal::{Event, Record};

use super::Injected;
use super::plan::{Kind, Run, STEPS};
use super::runs::Strike;
use crate::harness::Test;

/// A call is in flight until its reply is in the store, which the model can't see. This stands for that last leg.
const STORING: Duration = Duration::from_secs(2);

pub struct History<'a> {
    plan: &'a Run,
    strikes: Vec<Strike>,
    status: AgentRunStatus,
    records: Vec<Record>,
    requests: Vec<Request>,
}

impl<'a> History<'a> {
    pub async fn read(t: &Test, plan: &'a Run, strikes: Vec<Strike>) -> Self {
        let run = t.finished(&plan.name).await;
        let (records, requests) = (t.records(&run).await, t.requests(&plan.name, 0).await);
        Self { plan, strikes, status: run.state().clone(), records, requests }
    }

    /// Returns how many model calls were repeated.
    pub fn check(&self, outages: &[Injected]) -> usize {
        let (name, status) = (&self.plan.name, &self.status);
        assert_eq!(status.reason.as_deref(), Some("Submitted"), "{name}");
        assert_eq!(status.progress.as_ref().unwrap().steps as usize, STEPS, "{name}");
        let pods = status.attempts.unwrap() as usize;
        assert_eq!(pods, self.strikes.len() + 1, "{name} lost a pod that was not struck");
        let kills = self.strikes.iter().filter(|strike| strike.kind == Kind::ExecutorKilled).count();
        assert!(status.crashes.unwrap_or(0) as usize <= kills, "{name} had a disruption counted as a crash");
        self.check_answer();
        self.check_calls(outages)
    }

    /// Every line once and in order. One may be missing only if the model was told that its command was interrupted.
    fn check_answer(&self) {
        let name = &self.plan.name;
        let told = self.requests.last().unwrap().conversation.tool_outputs();
        let interrupted: Vec<bool> = told.map(|output| output.starts_with("Interrupted")).collect();
        assert_eq!(interrupted.len(), STEPS - 1, "{name}");
        assert!(interrupted.iter().filter(|was| **was).count() <= self.strikes.len(), "{name}: {interrupted:?}");

        let answer = self.status.result.as_ref().unwrap().answer.clone().unwrap_or_default();
        let lines: Vec<&str> = answer.lines().collect();
        let expected = interrupted.iter().enumerate().map(|(turn, was)| (self.plan.line(turn), was));
        let expected = expected.filter(|(line, was)| !**was || lines.contains(&line.as_str()));
        assert_eq!(lines, expected.map(|(line, _)| line).collect::<Vec<_>>(), "{name} has the wrong answer");
    }

    /// Each call that was made again needs a fault of its own that hit it in flight. Outages of the controller and
    /// the API server excuse none.
    fn check_calls(&self, outages: &[Injected]) -> usize {
        let name = &self.plan.name;
        let cuts = outages.iter().copied().filter(|outage| matches!(outage.kind, Kind::Gateway | Kind::Partition));
        let mut excuses: Vec<Injected> = self.strikes.iter().map(|strike| self.span(strike)).chain(cuts).collect();
        // The one that ends first is of least use to later calls.
        excuses.sort_by_key(|fault| fault.until);
        let replies = self.events().filter(|(_, event)| matches!(event, Event::Reply(_)));
        let recorded: Vec<SystemTime> = replies.map(|(time, _)| time).collect();

        for (index, call) in self.requests.iter().enumerate() {
            let turn = call.conversation.turn();
            assert!(call.received <= recorded[turn], "{name} asked for turn {turn} after it was recorded");
            let repeated = self.requests[index + 1..].iter().any(|later| later.conversation.turn() == turn);
            if repeated && call.fault.is_none() {
                let stored = call.ended.unwrap() + STORING;
                let hit = excuses.iter().position(|fault| fault.from <= stored && call.received <= fault.until);
                let hit = hit.unwrap_or_else(|| {
                    panic!("{name} repeated turn {turn}, in flight {:?} to {stored:?}, with {excuses:?}", call.received)
                });
                excuses.remove(hit);
            }
        }
        self.requests.len() - STEPS
    }

    /// The faults aimed at this run that took effect: pods that were at work and were replaced, and errors that
    /// the model sent.
    pub fn landed(&self) -> impl Iterator<Item = Kind> {
        let wrote = |attempt| self.records.iter().any(|record| record.attempt == attempt);
        let replaced = self.strikes.iter().filter(move |strike| wrote(strike.attempt) && wrote(strike.attempt + 1));
        let sent = self.requests.iter().filter_map(|request| request.fault).map(|fault| match fault {
            Fault::Status(429) => Kind::Throttled,
            Fault::Status(_) => Kind::ServerError,
            Fault::Cut => Kind::StreamCut,
        });
        replaced.map(|strike| strike.kind).chain(sent)
    }

    pub fn lived_through(&self, outage: &Injected) -> bool {
        self.events().any(|(time, _)| time < outage.until) && self.events().any(|(time, _)| time > outage.from)
    }

    /// A pod that was struck may work on until its successor opens the journal.
    fn span(&self, strike: &Strike) -> Injected {
        let successor = self.records.iter().find(|record| record.attempt > strike.attempt).unwrap();
        Injected { kind: strike.kind, from: strike.time, until: successor.entries[0].time.into() }
    }

    fn events(&self) -> impl Iterator<Item = (SystemTime, &Event)> {
        self.records.iter().flat_map(|record| &record.entries).map(|entry| (entry.time.into(), &entry.event))
    }
}
