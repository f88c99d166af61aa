//! From a task's rows to a batch's items.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use agentrun_batch::dataset::{self, Item};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const FILES_FIELD: &str = "input_files";
/// Larger rows reach their scorer as files, since a run's spec has to hold the prompt and the answer too.
const MAX_INLINE_BYTES: usize = 128 << 10;

/// One item. Rows that ask the same thing are its samples, so that they don't pass for independent evidence.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub id: String,
    /// The row of each sample.
    pub ids: Vec<String>,
    pub problem_statement: String,
    pub ground_truth: Value,
    pub input_files: Value,
    /// What vanilla_llm_prompt.py made of it.
    pub llm_prompt: Option<String>,
    /// For reward.py: each sample's whole row, or the path of a file that has them.
    pub rows: Value,
}

impl Problem {
    pub fn has_files(&self) -> bool {
        let item = Item { id: String::new(), row: 0, fields: json!({FILES_FIELD: self.input_files}), archive: None };
        item.files(FILES_FIELD).is_ok_and(|files| !files.is_empty())
    }
}

/// Checks the rows from `start` up to `end`.
pub fn select(rows: Vec<Value>, start: usize, end: Option<usize>) -> Result<Vec<Item>> {
    let (count, end) = (rows.len(), end.unwrap_or(usize::MAX));
    ensure!(start < end, "--end-id is exclusive, so it must be greater than --start-id");
    ensure!(start < count, "--start-id is {start}, and the {count} rows are counted from 0");
    let items = dataset::identify((1..).zip(rows).take(end).skip(start).collect(), Some("id"))?;
    for item in &items {
        let Item { row, fields, .. } = item;
        let has_statement = fields["problem_statement"].as_str().is_some_and(|text| !text.trim().is_empty());
        ensure!(has_statement, "row {row}: its field \"problem_statement\" must be text that is not blank");
        ensure!(!fields["ground_truth"].is_null(), "row {row}: it has no field \"ground_truth\"");
        item.files(FILES_FIELD)?;
    }
    Ok(items)
}

/// All the problems have the same number of samples. `prompts` has one for each row.
pub fn problems(items: Vec<Item>, prompts: Option<Vec<String>>) -> Vec<Problem> {
    let mut firsts = HashMap::new();
    let mut groups: Vec<_> = (0..)
        .zip(&items)
        .map(|(index, item)| {
            let asked = ["problem_statement", "ground_truth", FILES_FIELD].map(|name| &item.fields[name]);
            let next = firsts.len();
            *firsts.entry((asked, prompts.as_ref().and_then(|all| all.get::<usize>(index)))).or_insert(next)
        })
        .collect();
    let mut sizes = vec![0_usize; firsts.len()];
    groups.iter().for_each(|group| sizes[*group] += 1);
    if sizes.iter().any(|size| *size != sizes[0]) {
        groups = (0..items.len()).collect();
    }

    let (mut problems, mut prompts) = (Vec::<Problem>::new(), prompts.into_iter().flatten());
    for (Item { id, fields, .. }, group) in items.into_iter().zip(groups) {
        let llm_prompt = prompts.next();
        if group == problems.len() {
            problems.push(Problem {
                id: id.clone(),
                ids: Vec::new(),
                problem_statement: fields["problem_statement"].as_str().unwrap_or_default().into(),
                ground_truth: fields["ground_truth"].clone(),
                input_files: fields[FILES_FIELD].clone(),
                llm_prompt,
                rows: json!([]),
            });
        }
        problems[group].ids.push(id);
        if let Value::Array(rows) = &mut problems[group].rows {
            rows.push(fields);
        }
    }
    problems
}

/// Moves the rows that are too large for a spec into the scorers' folder.
pub fn set_aside_large_rows(problems: &mut [Problem], stage: &Path) -> Result<()> {
    for (number, problem) in problems.iter_mut().enumerate() {
        let (text, name) = (problem.rows.to_string(), format!("rows-{number}.json"));
        if text.len() > MAX_INLINE_BYTES {
            fs::write(stage.join(&name), text).context("can't write a temporary file")?;
            // A template leaves a string's quotes out, and the scorer reads JSON.
            problem.rows = json!(name).to_string().into();
        } else if text != dataset::text_of(&problem.rows) {
            // A template would make 27.0 an integer, which Python tells from a float.
            problem.rows = text.into();
        }
    }
    Ok(())
}
