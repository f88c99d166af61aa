//! The half of the isolation check that can be made from outside the pod. The runner makes the other half.
//!
//! Each check gives a finding: a sentence that says what is wrong and how to fix it.

pub mod admission;
pub mod grants;
pub mod network_policy;
