//! The runs and their faults, as a pure function of a size and a seed.

use std::time::Duration;

use agentrun_e2e::script::{Fault, Turn, bash};
use fastrand::Rng;
use serde_json::json;

/// All but the last append a line to the answer file, which the last submits.
pub const STEPS: usize = 7;
const THINKING: Duration = Duration::from_millis(400);
const LONG_OUTAGE: Duration = Duration::from_secs(65);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PodDeleted,
    PodEvicted,
    ExecutorKilled,
    Controller,
    Gateway,
    ApiServer,
    Partition,
    Throttled,
    ServerError,
    StreamCut,
}

impl Kind {
    pub const ALL: [Self; 10] = {
        use Kind::*;
        [
            PodDeleted,
            PodEvicted,
            ExecutorKilled,
            Controller,
            Gateway,
            ApiServer,
            Partition,
            Throttled,
            ServerError,
            StreamCut,
        ]
    };
    const OF_PODS: [Self; 3] = [Self::PodDeleted, Self::PodEvicted, Self::ExecutorKilled];
    pub const OUTAGES: [Self; 4] = [Self::Controller, Self::Gateway, Self::ApiServer, Self::Partition];
}

pub struct Size {
    runs: usize,
    pod_faults: usize,
    provider_faults: usize,
    /// Of each kind.
    outages: usize,
    /// Whether the controller, the gateway and the API server are also down together for over a minute.
    blackout: bool,
    pub least_faults: usize,
}

impl Size {
    pub const SMALL: Self =
        Self { runs: 4, pod_faults: 6, provider_faults: 12, outages: 1, blackout: false, least_faults: 18 };
    pub const FULL: Self =
        Self { runs: 50, pod_faults: 66, provider_faults: 140, outages: 4, blackout: true, least_faults: 200 };
}

pub struct Plan {
    pub runs: Vec<Run>,
    pub outages: Vec<Outage>,
}

pub struct Run {
    pub name: String,
    /// Each command multiplies this by its number.
    factor: usize,
    provider_faults: [Vec<Fault>; STEPS],
    /// In the order of their turns.
    pub pod_faults: Vec<PodFault>,
}

/// Due `delay` after the model is asked for `turn`, so it may meet that call, a command, or the gap between.
pub struct PodFault {
    pub kind: Kind,
    pub turn: usize,
    pub delay: Duration,
}

/// Due `delay` after `working` runs have made their first model call.
pub struct Outage {
    pub kind: Kind,
    pub working: usize,
    pub delay: Duration,
    pub length: Duration,
}

impl Plan {
    pub fn new(size: &Size, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let run = |index| Run {
            name: format!("chaos-{index}"),
            factor: rng.usize(1000..10_000),
            provider_faults: Default::default(),
            pod_faults: Vec::new(),
        };
        let mut runs: Vec<Run> = (0..size.runs).map(run).collect();
        for index in 0..size.pod_faults {
            let (turn, delay) = (rng.usize(..STEPS - 1), Duration::from_millis(rng.u64(..1000)));
            let faults = &mut runs[index % size.runs].pod_faults;
            faults.push(PodFault { kind: Kind::OF_PODS[index % Kind::OF_PODS.len()], turn, delay });
            faults.sort_by_key(|fault| fault.turn);
        }
        for index in 0..size.provider_faults {
            let failure = Fault::Status([500, 502, 503, 529][rng.usize(..4)]);
            let fault = [Fault::Status(429), failure, Fault::Cut][index % 3];
            runs[index % size.runs].provider_faults[rng.usize(..STEPS)].push(fault);
        }

        let mut outages = Vec::new();
        for kind in Kind::OUTAGES {
            for _ in 0..size.outages {
                let (delay, length) = (rng.u64(..2000), rng.u64(1000..4000));
                let [delay, length] = [delay, length].map(Duration::from_millis);
                outages.push(Outage { kind, working: rng.usize(1..=size.runs), delay, length });
            }
        }
        if size.blackout {
            let working = rng.usize(size.runs / 4..size.runs * 3 / 4);
            // The API server goes last, because the other two are stopped through it.
            for (kind, delay) in [(Kind::Controller, 0), (Kind::Gateway, 0), (Kind::ApiServer, 5)] {
                outages.push(Outage { kind, working, delay: Duration::from_secs(delay), length: LONG_OUTAGE });
            }
        }
        outages.sort_by_key(|outage| outage.working);
        Self { runs, outages }
    }
}

impl Run {
    /// What the command of `turn` appends.
    pub fn line(&self, turn: usize) -> String {
        format!("{turn}:{}", self.factor * turn)
    }

    /// The last is held, so that a run can't end before its faults have come.
    pub fn turns(&self) -> Vec<Turn> {
        // The append comes first, so that a command that is interrupted and then run again shows.
        let append = |turn| {
            bash(&format!("echo {turn}:$(({} * {turn})) >>/workspace/output/answer.txt; sleep 0.4", self.factor))
        };
        let turns = (0..STEPS - 1).map(append).chain([Turn::default().call("submit", json!({})).held()]);
        turns.zip(self.provider_faults.clone()).map(|(turn, faults)| turn.taking(THINKING).after(faults)).collect()
    }
}
