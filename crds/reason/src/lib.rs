//! The words that a status and a journal share. They are a crate of their own because the runner links no Kubernetes.

mod blame;
mod reason;

pub use blame::Blame;
pub use reason::{Kind, Reason};
