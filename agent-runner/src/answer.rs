//! An agent's answer: what it submitted, else `answer.txt` in the output directory, else its last prose.

use agentrun_protocol::assignment::{Agent, Work, Workspace};
use anyhow::Result;

use crate::sandbox::{ReadError, Sandbox};
use crate::tools::Toolbox;
use crate::transfer;
use crate::work::Attempt;

pub const FILE: &str = "answer.txt";
/// The last journal record holds the answer twice, and JSON may spend six bytes on one.
pub const MAX_BYTES: usize = 1 << 20;

/// The answer if there is one, or what to tell the model about it.
pub async fn find(
    attempt: Attempt<'_>,
    toolbox: &Toolbox,
    given: Option<String>,
    prose: Option<&str>,
) -> Result<Result<Option<String>, String>> {
    let written =
        if given.is_some() { Ok(given) } else { read(attempt.sandbox, &attempt.assignment.workspace).await? };
    Ok(written.and_then(|written| match written.as_deref().or(prose) {
        Some(answer) => check(toolbox, answer).map(Some),
        // Files may be all that a task asks for, but not if it has a schema.
        None => toolbox.check_answer("").map(|_| None).map_err(|_| "You gave none, and this task needs one.".into()),
    }))
}

/// What a run that met a limit had written down, if that would have been accepted.
pub async fn salvage(attempt: Attempt<'_>) -> Result<Option<String>> {
    let Ok(Some(answer)) = read(attempt.sandbox, &attempt.assignment.workspace).await? else { return Ok(None) };
    let Work::Agent(spec) = &attempt.assignment.work else { return Ok(Some(answer)) };
    // A pod that only saves outputs fetches no skills.
    let checks = Agent { answer_schema: spec.answer_schema.clone(), ..Agent::default() };
    Ok(Toolbox::new(attempt.client, &checks).await?.ok().and_then(|toolbox| check(&toolbox, &answer).ok()))
}

fn check(toolbox: &Toolbox, answer: &str) -> Result<String, String> {
    if answer.len() > MAX_BYTES {
        return Err(format!("It is over the limit of {MAX_BYTES} bytes. Put long results in files."));
    }
    toolbox.check_answer(answer)
}

/// `answer.txt`, unless it is missing, blank or not of this run's writing.
pub async fn read(sandbox: &Sandbox, workspace: &Workspace) -> Result<Result<Option<String>, String>> {
    // There it would be the agent's word on its own score.
    if workspace.is_scored_copy() {
        return Ok(Ok(None));
    }
    let path = format!("{}/{FILE}", workspace.output_path);
    let content = match transfer::wrote_answer(sandbox, workspace).await? {
        Ok(true) => sandbox.read_file(&path, MAX_BYTES).await?,
        Ok(false) => Err(ReadError::NotFound),
        Err(cause) => Err(ReadError::Refused(cause)),
    };
    Ok(match content {
        Ok(bytes) => Ok(Some(decode(&bytes)).filter(|text| !text.is_empty())),
        Err(ReadError::NotFound) => Ok(None),
        Err(cause) => Err(format!("{path} can't be used: {cause}.")),
    })
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().into()
}
