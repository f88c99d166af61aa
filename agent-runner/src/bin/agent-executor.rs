//! `executor` is PID 1 of the sandbox, `ready` a warm pod's probe, and `isolate` a scorer's way to run the agent's
//! code. They are a program of their own because every pod gets a copy, and the runner is ten times the size.

fn main() -> std::process::ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|role| role == "isolate") {
        return agent_runner::isolate(arguments);
    }
    agent_runner::play("agent-executor", &[("executor", agent_runner::executor), ("ready", agent_runner::probe)])
}
