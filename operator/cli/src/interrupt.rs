//! Ctrl-C. The first asks the command to wind up, and the second leaves at once.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

const INTERRUPTED: i32 = 130;

pub fn listen() -> Result<CancellationToken> {
    let mut signals = signal(SignalKind::interrupt()).context("can't listen for Ctrl-C")?;
    let token = CancellationToken::new();
    let first = token.clone();
    tokio::spawn(async move {
        signals.recv().await;
        first.cancel();
        signals.recv().await;
        std::process::exit(INTERRUPTED);
    });
    Ok(token)
}
