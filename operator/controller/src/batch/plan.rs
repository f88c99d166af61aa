//! Checks a whole dataset before anything is spent on it, and pins it in the store.

use std::fmt::Display;

use agentrun_batch::dataset::{self, Item, MAX_UNITS};
use agentrun_batch::log::Plan;
use agentrun_crds::{AgentBatch, AgentRun};
use bytes::Bytes;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};

use super::source;
use super::unit::Recipe;
use crate::child::Parent;
use crate::context::{Context, FIELD_MANAGER, Hindrance};
use crate::resolve::{INVALID_DATASET, INVALID_SPEC};
use crate::store::{self, Store};

pub fn invalid(problem: impl Display) -> Hindrance {
    Hindrance::blocked(INVALID_DATASET, format!("The dataset was refused, and nothing was spent: {problem}."))
}

fn path(parent: &Parent, plan: &Plan) -> String {
    format!("{}/dataset-{}.jsonl", parent.root, plan.dataset)
}

pub async fn make(context: &Context, batch: &AgentBatch, parent: &Parent) -> Result<Plan, Hindrance> {
    let rows = source::rows(context, batch, parent).await?;
    let recipe = Recipe::new(&batch.spec);
    let samples = batch.spec.samples.unwrap_or(1).unsigned_abs() as usize;
    let (first, lines, items) = tokio::task::block_in_place(|| {
        let id_field = batch.spec.dataset.as_ref().and_then(|dataset| dataset.id_field.as_deref());
        let items = dataset::identify(rows, id_field)?;
        if items.len().saturating_mul(samples * recipe.variants.len()) > MAX_UNITS {
            return Err(dataset::Error(format!("items times samples times variants may be at most {MAX_UNITS}")));
        }
        recipe.check_all(&items)?;
        let lines: String = items.iter().map(|item| format!("{}\n", serde_json::json!(item))).collect();
        Ok((items[0].clone(), Bytes::from(lines), items.len()))
    })
    .map_err(invalid)?;

    for variant in 0..recipe.variants.len() {
        try_out(context, parent, &recipe, &first, variant).await?;
    }
    let variants = recipe.variants.iter().map(|(name, _)| name.clone()).collect();
    let plan = Plan { dataset: store::sha256(&lines), items, samples, variants };
    Store(context).put(&path(parent, &plan), lines).await?;
    Ok(plan)
}

/// Has the API server judge a variant's first run by all its rules, unknown fields included, and store nothing.
async fn try_out(
    context: &Context,
    parent: &Parent,
    recipe: &Recipe,
    item: &Item,
    variant: usize,
) -> Result<(), Hindrance> {
    let mut run = serde_json::json!(parent.child("trial", Default::default()));
    run["spec"] = recipe.render(item, 0, variant).map_err(invalid)?;
    let name = parent.child("trial", Default::default()).name_any();
    let params = PatchParams::apply(FIELD_MANAGER).dry_run().validation_strict();
    match context.api::<AgentRun>(&parent.namespace).patch_metadata(&name, &params, &Patch::Apply(run)).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) || status.message.contains("typed patch") => {
            let (variant, row) = (&recipe.variants[variant].0, item.row);
            let message =
                format!("Variant {variant} of the template makes no valid run of row {row}: {}", status.message);
            Err(Hindrance::blocked(INVALID_SPEC, message))
        }
        // Anything else, such as a full quota, will show when a run is really made.
        _ => Ok(()),
    }
}

/// The pinned items, each as its line of JSON.
pub async fn load(context: &Context, parent: &Parent, plan: &Plan) -> Result<Vec<Bytes>, Hindrance> {
    let found = Store(context).get(&path(parent, plan), usize::MAX - 1).await?;
    let all = Bytes::from(
        found.ok_or_else(|| Hindrance::blocked("DataLost", "The store no longer has the batch's dataset."))?,
    );
    Ok(all.split_inclusive(|byte| *byte == b'\n').map(|line| all.slice_ref(line)).collect())
}
