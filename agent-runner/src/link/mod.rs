//! What the runner and the executor say to each other. Both are the same binary, so there is no version.
//!
//! The runner sends one [`Request`] at a time, and the executor speaks only to answer it.

pub mod frame;

use serde::{Deserialize, Serialize};

/// How much is kept from the start of a command's output, and again from its end.
pub const KEPT_OUTPUT_BYTES: usize = 8 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by two frames of bytes, the head and the tail of the output, and then [`Response::Finished`].
    Run(Command),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Finished { exit: Exit, omitted: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub text: String,
    /// Where the command starts, unless an earlier one left a directory that still exists.
    pub workspace: String,
    pub timeout_seconds: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    NotStarted(String),
}

/// A command's output, without its middle if it was long.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Captured {
    pub head: Vec<u8>,
    pub omitted: u64,
    pub tail: Vec<u8>,
}
