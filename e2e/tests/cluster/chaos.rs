//! Many runs under many faults. `make test` runs the small size, and `make chaos` the full one.
//!
//! The seed fixes which faults there are and when they are due. What each one meets still depends on the machine.

mod audit;
mod outages;
mod plan;
mod runs;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant, SystemTime};

use agentrun_crds::{AgentRun, labels};
use futures::{FutureExt, StreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::outages::Controls;
use self::plan::{Kind, Plan, Size};
use crate::harness::{Test, exclusive};

const LIVE_RUNS: usize = 10;

/// A fault that was injected, from just before it began until it was known to be over.
#[derive(Clone, Copy, Debug)]
struct Injected {
    kind: Kind,
    from: SystemTime,
    until: SystemTime,
}

#[tokio::test]
async fn every_run_survives_seeded_faults_and_nothing_is_done_twice() {
    let size = match std::env::var("AGENTRUN_CHAOS").as_deref() {
        Err(_) => Size::SMALL,
        Ok("full") => Size::FULL,
        Ok(other) => panic!("AGENTRUN_CHAOS is {other:?}: set it to full, or leave it unset"),
    };
    let seed = std::env::var("AGENTRUN_CHAOS_SEED").map_or(1, |seed| seed.parse().expect("SEED must be a number"));
    println!("chaos: SEED={seed}");
    let plan = Plan::new(&size, seed);

    exclusive(json!({}), async |t| {
        let began = Instant::now();
        let controls = Controls::new(t).await;
        let outcome = AssertUnwindSafe(disturb(t, &plan, &controls)).catch_unwind().await;
        if outcome.is_err() {
            controls.heal().await;
        }
        let (strikes, outages) = outcome.unwrap_or_else(|panic| resume_unwind(panic));

        let mut histories = Vec::new();
        for (run, strikes) in plan.runs.iter().zip(strikes) {
            histories.push(audit::History::read(t, run, strikes).await);
        }
        let repeated: usize = histories.iter().map(|history| history.check(&outages)).sum();
        let mut landed = BTreeMap::from(Kind::ALL.map(|kind| (kind, 0)));
        let felt = outages.iter().filter(|outage| histories.iter().any(|history| history.lived_through(outage)));
        for kind in histories.iter().flat_map(audit::History::landed).chain(felt.map(|outage| outage.kind)) {
            *landed.entry(kind).or_default() += 1;
        }
        let (runs, faults) = (plan.runs.len(), landed.values().sum::<usize>());
        let steps = runs * plan::STEPS;
        println!("chaos: {faults} faults landed on {runs} runs: {landed:?}");
        println!("chaos: {steps} steps took {} model calls; a fault had hit each repeated one", steps + repeated);
        assert!(faults >= size.least_faults, "at least {} faults must land", size.least_faults);
        assert!(landed.values().all(|count| *count > 0), "every kind of fault must land");

        t.until_none::<Pod>(labels::SANDBOX).await;
        t.send(Method::DELETE, &t.path::<AgentRun>(), &json!({})).await.unwrap();
        t.until_none::<PersistentVolumeClaim>("").await;
        controls.assert_healed().await;
        println!("chaos: nothing is left behind, after {} s", began.elapsed().as_secs());
    })
    .await;
}

/// Takes every run to its end. Returns the faults aimed at each, and those that all shared.
async fn disturb(t: &Test, plan: &Plan, controls: &Controls<'_>) -> (Vec<Vec<runs::Strike>>, Vec<Injected>) {
    let mut models = Vec::new();
    for run in &plan.runs {
        models.push(t.script(&run.name, run.turns()).await);
    }
    let working = watch::Sender::new(0);
    let runs = stream::iter(plan.runs.iter().zip(models).enumerate())
        .map(async |(index, (run, model))| (index, runs::drive(t, run, model, &working).await))
        .buffer_unordered(LIVE_RUNS)
        .collect::<BTreeMap<_, _>>();
    let (strikes, outages) = tokio::join!(runs, controls.inflict(&plan.outages, &working));
    (strikes.into_values().collect(), outages)
}

/// Repeats a request until the API server, which may be down, gives an answer that `accept` takes.
async fn persist<T>(
    t: &Test,
    (method, path, body): (Method, &str, &Value),
    accept: impl Fn(kube::Result<Value>) -> Option<T>,
) -> T {
    loop {
        if let Ok(answer) = timeout(Duration::from_secs(20), t.send(method.clone(), path, body)).await
            && let Some(taken) = accept(answer.map(|text| serde_json::from_str(&text).unwrap_or_default()))
        {
            return taken;
        }
        sleep(Duration::from_millis(300)).await;
    }
}

/// The object at `path`, once `holds` is true of it.
async fn poll(t: &Test, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    persist(t, (Method::GET, path, &Value::Null), |answer| answer.ok().filter(&holds)).await
}

/// For a write that may be repeated: it is done if it succeeded, or was refused with the code `already`.
fn done_or(already: u16) -> impl Fn(kube::Result<Value>) -> Option<()> {
    move |answer| match answer {
        Err(kube::Error::Api(status)) => (status.code == already).then_some(()),
        other => other.ok().map(drop),
    }
}
