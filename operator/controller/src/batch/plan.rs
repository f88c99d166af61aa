//! Checks a whole dataset before anything is spent on it, and pins it in the store.

use std::fmt::Display;

use agentrun_batch::dataset::{Identifier, Item, MAX_UNITS, NO_ITEMS, Rows};
use agentrun_batch::log::{Page, Plan};
use agentrun_crds::{AgentBatch, AgentBatchSpec, AgentRun, Dataset, Reason, check_fields};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::source;
use super::unit::Recipe;
use crate::child::Parent;
use crate::context::{Context, FIELD_MANAGER, Hindrance};
use crate::store::{self, Store};

const PAGE_BYTES: usize = 1 << 20;
const MAX_PINNED_BYTES: usize = 1 << 30;

pub fn invalid(problem: impl Display) -> Hindrance {
    Hindrance::blocked(Reason::InvalidDataset, format!("The dataset was refused, and nothing was spent: {problem}."))
}

pub fn path(parent: &Parent, sha256: &str) -> String {
    format!("{}/dataset-{sha256}.jsonl", parent.root)
}

pub async fn make(context: &Context, batch: &AgentBatch, parent: &Parent) -> Result<Plan, Hindrance> {
    // The API server can't look into a variant's patch.
    check_fields(&serde_json::json!({"kind": "AgentBatch", "spec": {"variants": batch.spec.variants}}))
        .map_err(|fault| Hindrance::blocked(Reason::InvalidSpec, format!("A variant was refused: {fault}.")))?;
    // Each takes a core, and memory for a million ids.
    static AT_ONCE: Semaphore = Semaphore::const_new(2);
    let _turn = AT_ONCE.acquire().await;
    let (source, recipe) = (source::open(context, batch, parent).await?, Recipe::new(&batch.spec));
    let store = |lines: Vec<u8>, first| {
        let sha256 = store::sha256(&lines);
        Handle::current().block_on(Store(context).put(&path(parent, &sha256), lines.into()))?;
        Ok(Page { sha256, first })
    };
    let (plan, first) = tokio::task::block_in_place(|| source.read(|rows| pin(&batch.spec, &recipe, rows, store)))?;
    for variant in 0..recipe.variants.len() {
        try_out(context, parent, &recipe, &first, variant).await?;
    }
    Ok(plan)
}

/// Checks and stores the items a page at a time, and gives the first with the plan.
fn pin(
    spec: &AgentBatchSpec,
    recipe: &Recipe,
    rows: Rows,
    store: impl Fn(Vec<u8>, usize) -> Result<Page, Hindrance>,
) -> Result<(Plan, Item), Hindrance> {
    let dataset = |field: fn(&Dataset) -> &Option<String>| spec.dataset.as_ref().and_then(|it| field(it).clone());
    let (mut identifier, mut unseen) = (Identifier::new(dataset(|it| &it.id_field)), dataset(|it| &it.files_field));
    let variants = recipe.variants.iter().map(|(name, _)| name.clone()).collect();
    let mut plan = Plan { samples: spec.samples.unwrap_or(1).unsigned_abs() as usize, variants, ..Plan::default() };
    let (mut first, mut lines, mut page_start, mut bytes) = (None, Vec::new(), 0, 0);
    for row in rows {
        let item = row.and_then(|row| identifier.item(row)).map_err(invalid)?;
        plan.items += 1;
        if plan.units() > MAX_UNITS {
            return Err(invalid(format!("items times samples times variants may be at most {MAX_UNITS}")));
        }
        (0..recipe.variants.len())
            .try_for_each(|variant| recipe.check(&item, variant, first.is_none()))
            .map_err(invalid)?;
        unseen.take_if(|field| item.fields.get(&*field).is_some());
        serde_json::to_writer(&mut lines, &item).map_err(invalid)?;
        lines.push(b'\n');
        first.get_or_insert(item);
        if lines.len() >= PAGE_BYTES {
            bytes += lines.len();
            if bytes > MAX_PINNED_BYTES {
                return Err(invalid("with its columns' names in every row it is larger than 1 GiB; drop some columns"));
            }
            plan.pages.push(store(std::mem::take(&mut lines), std::mem::replace(&mut page_start, plan.items))?);
        }
    }
    let first = first.ok_or_else(|| invalid(NO_ITEMS))?;
    if let Some(field) = unseen {
        return Err(invalid(format!("no item has the field {field:?}, which filesField names")));
    }
    if !lines.is_empty() {
        plan.pages.push(store(lines, page_start)?);
    }
    Ok((plan, first))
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
            Err(Hindrance::blocked(Reason::InvalidSpec, message))
        }
        // Anything else, such as a full quota, will show when a run is really made.
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use serde_json::json;

    use super::*;

    #[test]
    fn every_item_is_found_again_in_its_page() {
        let spec = serde_json::from_value(json!({"template": {"command": ["true"]}})).unwrap();
        let rows = (1..=7).map(|row| Ok((row, json!({"text": "x".repeat(PAGE_BYTES / 3)}))));
        let stored = RefCell::new(Vec::new());
        let store = |lines, first| {
            stored.borrow_mut().push(String::from_utf8(lines).unwrap());
            Ok(Page { sha256: (stored.borrow().len() - 1).to_string(), first })
        };
        let (plan, _) = pin(&spec, &Recipe::new(&spec), Box::new(rows), store).ok().unwrap();
        assert_eq!((plan.items, plan.pages.len()), (7, 3));
        for item in 0..7 {
            let (page, line) = plan.page_of(item);
            let page = &stored.borrow()[page.parse::<usize>().unwrap()];
            assert_eq!(serde_json::from_str::<Item>(page.lines().nth(line).unwrap()).unwrap().id, item.to_string());
        }
    }
}
