//! A pod's two containers, as processes on this host.

use std::fs::{self, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;

use agentrun_protocol::journal::Outcome;
use agentrun_protocol::pod;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use crate::gateway::Gateway;
use crate::{soon, until};

pub struct Pod {
    pub runner: Child,
    /// It is not killed on drop: it follows the runner by itself, and takes its commands with it.
    pub executor: Option<Child>,
    directory: TempDir,
    home: PathBuf,
    /// A port that refuses connections, as the canary and the kubelet should.
    _closed: TcpSocket,
}

/// Runs one attempt to the run's end.
pub async fn run(gateway: &Gateway) -> Outcome {
    Pod::start(gateway).await.ends().await;
    gateway.outcome().unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

impl Pod {
    pub async fn start(gateway: &Gateway) -> Self {
        let mut pod = Self::without_executor(gateway);
        pod.start_executor(&[]).await;
        pod
    }

    pub fn without_executor(gateway: &Gateway) -> Self {
        Self::with_runner_environment(gateway, &[])
    }

    /// The executor is not started.
    pub fn with_runner_environment(gateway: &Gateway, environment: &[(&str, &str)]) -> Self {
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let refusing = closed.local_addr().unwrap();
        let directory = TempDir::new().unwrap();
        let path = |name| directory.path().join(name);
        fs::write(path("token"), "token").unwrap();
        let runner = Command::new(env!("CARGO_BIN_EXE_agent-runner"))
            .arg("run")
            .env(pod::ENV_GATEWAY, gateway.address.to_string())
            .env(pod::ENV_CANARY, refusing.to_string())
            .env(pod::ENV_NODE_ADDRESSES, refusing.ip().to_string())
            .env(pod::ENV_KUBELET_PORT, refusing.port().to_string())
            .env(pod::ENV_EXPECT_GVISOR, "false")
            .env("AGENTRUN_SOCKET", directory.path())
            .env("AGENTRUN_PROXY_ADDRESS", "127.0.0.1:0")
            .env("AGENTRUN_TOKEN_FILE", path("token"))
            .env("AGENTRUN_EXECUTOR_PATH", path("executor"))
            .env("AGENTRUN_TERMINATION_LOG", path("cause"))
            .envs(environment.iter().copied())
            .stdout(File::create(path("log")).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { runner, executor: None, directory, home: gateway.workspace.path().join(".home"), _closed: closed }
    }

    /// Starts the copy that the runner installs.
    pub async fn start_executor(&mut self, environment: &[(&str, &str)]) {
        let mut command = Command::new(self.installed().await);
        command.arg("executor").env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.home);
        command.env("AGENTRUN_SOCKET", self.directory.path()).envs(environment.iter().copied());
        self.executor = Some(command.stdin(Stdio::null()).spawn().unwrap());
    }

    /// Connects as the executor would.
    pub async fn connect(&self) -> std::io::Result<UnixStream> {
        self.installed().await;
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(self.directory.path().to_str().unwrap())?)
    }

    /// Both containers exit with 0.
    pub async fn ends(&mut self) {
        for child in [Some(&mut self.runner), self.executor.as_mut()].into_iter().flatten() {
            assert!(soon("the pod to end", child.wait()).await.unwrap().success());
        }
    }

    /// The runner fails, and leaves this message for the controller.
    pub async fn fails(&mut self) -> String {
        let code = soon("the runner to fail", self.runner.wait()).await.unwrap().code();
        if let Some(executor) = &mut self.executor {
            soon("the executor to follow", executor.wait()).await.unwrap();
        }
        let cause = fs::read_to_string(self.directory.path().join("cause")).unwrap();
        let lost = [pod::EXIT_SANDBOX_LOST, pod::EXIT_SANDBOX_LOST_IN_USE].map(|code| Some(code.into()));
        assert!(
            if cause.contains("lost the executor") { lost.contains(&code) } else { code == Some(1) },
            "{code:?} {cause}"
        );
        cause
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    async fn installed(&self) -> PathBuf {
        let path = self.directory.path().join("executor");
        until("the executor to be installed", || path.exists()).await;
        path
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the runner's log:\n{}", self.log());
        }
    }
}
