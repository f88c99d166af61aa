//! changes.patch, for git inputs.

use std::fs;
use std::path::Path;
use std::process::Command;

use agentrun_protocol::archive::{self, Limits, Links};
use agentrun_protocol::assignment::Transfer;
use tempfile::TempDir;

use crate::gateway::Gateway;
use crate::pod;
use crate::programs::script;
use crate::transfers::outputs;

const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -qm c";

fn sh(directory: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the run a repository in each directory, and returns a folder with the same files.
fn give(gateway: &Gateway, directories: &[&str]) -> TempDir {
    let copy = TempDir::new().unwrap();
    for (index, directory) in directories.iter().enumerate() {
        let (root, mut packed) = (copy.path().join(directory), Vec::new());
        fs::create_dir_all(&root).unwrap();
        sh(&root, "git init -q; echo old | tee edited gone >committed; echo '*.log' >.gitignore; git add .");
        sh(&root, &format!("{COMMIT}; git update-ref refs/agentrun/base HEAD"));
        archive::pack(&root, &[], Links::Verbatim, Limits::FILES, &mut packed).unwrap();
        fs::remove_dir_all(root.join(".git")).unwrap();
        let source = format!("inputs.{index}");
        gateway.change(|run| {
            run.sources.insert(source.clone(), packed.into());
            run.assignment.inputs.push(Transfer { source, directory: (*directory).into(), git: true });
        });
    }
    copy
}

fn apply(gateway: &Gateway, copy: &TempDir) {
    let outputs = outputs(gateway);
    sh(copy.path(), &format!("git apply {}/changes.patch", outputs.path().display()));
}

#[tokio::test]
async fn a_failed_run_in_a_repository_at_the_root_leaves_a_patch_of_its_own_changes() {
    let gateway = script(&format!(
        r"echo new >committed; {COMMIT} -a; echo new >edited; rm gone; printf '\0\1' >'é b'; echo x >a.log
          echo x >forced.log; git add -f forced.log; echo x >output/x; echo x >$HOME/x; cp .git/index output; exit 1"
    ))
    .await;
    gateway.change(|run| run.assignment.workspace.input_path = run.assignment.workspace.path.clone());
    let copy = give(&gateway, &[""]);
    assert_eq!(pod::run(&gateway).await.message, "sh exited with code 1");
    apply(&gateway, &copy);
    let found = sh(copy.path(), "LC_ALL=C ls -A; cat committed edited é*");
    assert_eq!(found, ".gitignore\ncommitted\nedited\nforced.log\né b\nnew\nnew\n\0\x01");
    sh(gateway.workspace.path(), "cmp .git/index output/index");
}

#[tokio::test]
async fn several_repositories_have_prefixes_and_a_ruined_one_costs_only_its_part() {
    let gateway = script("cd input; echo 1 >a/edited; echo 2 >b/c/edited; rm -rf ruined/.git").await;
    let copy = give(&gateway, &["a", "./b/c/", "ruined"]);
    let outcome = pod::run(&gateway).await;
    assert!(outcome.succeeded && outcome.message.contains("ruined: fatal: not a git repository"), "{outcome:?}");
    apply(&gateway, &copy);
    assert_eq!(sh(copy.path(), "cat a/edited b/c/edited"), "1\n2\n");
}
