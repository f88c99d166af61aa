//! The contract between the controller, which builds the pod, and the binary that runs in it.
//!
//! The runner container starts as `agent-runner run` and copies itself to [`EXECUTOR_PATH`]. The sandbox
//! container waits for that file in `sh`, then becomes `agent-runner executor`.

/// A volume that the runner writes and the sandbox mounts read-only.
pub const SHARED_DIR: &str = "/.agentrun";
pub const EXECUTOR_PATH: &str = "/.agentrun/agent-runner";
pub const SKILLS_DIR: &str = "/.agentrun/skills";

/// The sandbox's home directory, within the workspace. It is never among the outputs.
pub const HOME_DIR: &str = ".home";

/// Mounted in the runner container alone.
pub const TOKEN_DIR: &str = "/var/run/agentrun";
pub const TOKEN_FILE: &str = "token";
/// The API server refuses tokens with this audience, and the gateway refuses all others.
pub const TOKEN_AUDIENCE: &str = "gateway.agentrun.dev";

/// For the runner: the gateway's `ADDRESS:PORT`. It is numeric because the pod has no DNS.
pub const ENV_GATEWAY: &str = "AGENTRUN_GATEWAY";
/// For the executor: the RLIMIT_NPROC that it sets for itself and all its descendants.
pub const ENV_MAX_PROCESSES: &str = "AGENTRUN_MAX_PROCESSES";
