//! kubectl, for what depends on how it reads YAML or resolves names.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Test, within};

impl Test {
    /// Runs kubectl in the test's namespace, and returns what it printed. It must succeed.
    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.namespace]).args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("can't run kubectl; eval \"$(make -s env)\" puts it on PATH");
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = within("kubectl", child.wait_with_output()).await.unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}
