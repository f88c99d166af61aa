//! All that runs in a pod, for the two programs in `bin/`.

mod agent;
mod answer;
mod compaction;
mod controls;
mod conversation;
mod executor;
mod faults;
mod isolate;
mod isolation;
mod journal;
mod lifecycle;
mod limits;
mod link;
mod listen;
mod meter;
mod model;
mod plain;
mod program;
mod prompts;
mod proxy;
mod relay;
mod sandbox;
mod settings;
mod skills;
mod standby;
mod tools;
mod transfer;
mod work;
mod worker;

use std::process::ExitCode;

pub use self::executor::main as executor;
pub use self::isolate::main as isolate;
pub use self::lifecycle::main as runner;
pub use self::standby::probe;
pub use self::worker::main as worker;

/// Starts the log, and then whichever of the roles the only argument names.
pub fn play(program: &str, roles: &[(&str, Role)]) -> ExitCode {
    tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_target(false).init();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let Some((_, role)) = roles.iter().find(|(name, _)| arguments == [*name]) else {
        eprintln!("usage: {program} {}", roles.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" | "));
        return ExitCode::from(2);
    };
    role()
}

pub type Role = fn() -> ExitCode;
