//! A batch's part of a page: its statistics, and a row for each item.

use agentrun_batch::dataset::Item;
use agentrun_batch::log::{ItemResult, Plan};
use agentrun_batch::stats::{Estimate, Span, Summary, usual_ks};
use agentrun_crds::AgentBatch;
use agentrun_protocol::text::{one_line, prefix};
use serde_json::{Value, json};

use super::limits::{LISTED_RUNS, Share, tame};
use super::run::standing_in_batch;

const ROW_TEXT_BYTES: usize = 300;

pub fn listed(results: &[ItemResult]) -> &[ItemResult] {
    &results[..results.len().min(LISTED_RUNS)]
}

/// The page's trajectories are numbered like `results`.
pub fn overview(object: &AgentBatch, plan: &Plan, results: &[ItemResult], items: &[Item]) -> Value {
    let item_of = |result: &ItemResult| plan.locate(result.unit).0;
    let mut numbers = 0..;
    let rows = listed(results).chunk_by(|a, b| item_of(a) == item_of(b)).map(|runs| {
        let text = items.get(item_of(&runs[0])).map(gist);
        let cells: Value = runs.iter().zip(&mut numbers).map(|(result, number)| cell(plan, result, number)).collect();
        json!({"id": runs[0].id, "text": text.unwrap_or_default(), "runs": cells})
    });
    let status = object.state();
    let span = status.start_time.as_ref().zip(status.completion_time.as_ref());
    let mut value = json!({
        "outcome": match status.phase {
            _ if !object.has_ended() => "unfinished",
            Some(agentrun_crds::Phase::Succeeded) => "succeeded",
            _ => "failed",
        },
        "reason": status.reason,
        "message": status.message,
        "items": plan.items,
        "samples": plan.samples,
        "planned": plan.units(),
        "ended": results.len(),
        "listed": listed(results).len(),
        "tokens": status.total_tokens,
        "costUsd": status.cost_usd.map(|cost| cost.0),
        "seconds": span.map(|(start, end)| end.0.duration_since(start.0).as_secs_f64()),
        "variants": variants(plan, results),
        "rows": rows.collect::<Value>(),
    });
    tame(&mut value, Share::among(1).text);
    value
}

fn variants(plan: &Plan, results: &[ItemResult]) -> Value {
    let summary = |name: &String| Summary::of(results.iter().filter(|result| result.variant == *name));
    let summaries: Vec<_> = plan.variants.iter().map(summary).collect();
    let estimate = |found: Option<Estimate>, with_errors: Option<Span>| {
        let Estimate { mean, interval, items } = found?;
        Some(json!({"mean": mean, "interval": span(interval), "withErrors": with_errors.map(span), "items": items}))
    };
    let variant = |(number, summary): (usize, &Summary)| {
        let pass_at = usual_ks(plan.samples).map(|k| json!({"k": k, "mean": summary.pass_at(k)}));
        let difference = estimate(summary.minus(&summaries[0]), summary.minus_with_errors(&summaries[0]));
        json!({
            "name": plan.variants[number],
            "runs": summary.runs,
            "errored": summary.errored,
            "tokens": summary.tokens,
            "costUsd": summary.cost_usd,
            "seconds": summary.seconds,
            "waitingSeconds": summary.waiting_seconds,
            "scoringSeconds": summary.scoring_seconds,
            "score": estimate(summary.score(), summary.score_with_errors()),
            "difference": difference.filter(|_| number > 0),
            "passAt": pass_at.collect::<Value>(),
        })
    };
    summaries.iter().enumerate().map(variant).collect()
}

fn span(span: Span) -> Value {
    json!({"low": span.low, "high": span.high, "text": span.to_string()})
}

/// The longest text among an item's fields, which is the question as a rule. Prompts would all begin alike.
fn gist(item: &Item) -> String {
    let texts = item.fields.as_object().into_iter().flatten().filter_map(|(_, field)| field.as_str());
    row_text(texts.filter(|text| *text != item.id).max_by_key(|text| text.len()).unwrap_or_default())
}

fn row_text(text: &str) -> String {
    one_line(prefix(text, 4 * ROW_TEXT_BYTES), ROW_TEXT_BYTES)
}

fn cell(plan: &Plan, result: &ItemResult, number: usize) -> Value {
    let mut cell = standing_in_batch(result);
    cell["answer"] = json!(result.answer.as_deref().map(row_text));
    cell["message"] = json!(row_text(&result.message));
    // The run's own part of the page has it.
    cell["scoreDetail"] = Value::Null;
    cell["number"] = json!(number);
    cell["variant"] = json!(plan.locate(result.unit).2);
    cell["sample"] = json!(result.sample);
    cell["tokens"] = json!(result.input_tokens + result.output_tokens);
    cell
}
