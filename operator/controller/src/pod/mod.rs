//! The sandbox pod: what is asked for, and what became of it.

pub mod spec;
pub mod state;
