//! A run's outputs, from its runner and to its readers. The gateway stores the bytes and never unpacks them.

use std::sync::Arc;

use agentrun_protocol::wire::{Code, OUTPUTS};
use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::Shared;
use crate::auth::Attempt;
use crate::error::{Result, refuse};
use crate::limits::Quota;
use crate::reader::Readable;
use crate::store::{Folder, WRITE_BYTES, fault};

pub async fn put(
    State(gateway): Shared,
    Extension(quota): Extension<Arc<Quota>>,
    attempt: Attempt,
    Path(name): Path<String>,
    body: Body,
) -> Result<StatusCode> {
    if name != OUTPUTS {
        return Err(refuse(Code::NotFound, "a run has no such archive"));
    }
    let _buffers = quota.memory(WRITE_BYTES).await?;
    let path = Folder::of(&attempt.run)?.archive(OUTPUTS, attempt.number());
    fault::report(&gateway, &attempt.slot, gateway.store.write(&path, body, None).await).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn get_outputs(State(gateway): Shared, Readable(run): Readable) -> Result<Body> {
    let stored = run.state().result.as_ref().and_then(|result| result.outputs.as_ref());
    let stored = stored.ok_or_else(|| refuse(Code::NotFound, "the run has not ended, or left no outputs"))?;
    gateway.store.read(&Folder::to_read(&run)?.archive(OUTPUTS, stored.attempt.unsigned_abs())).await
}
