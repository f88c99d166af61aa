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

pub fn sh(directory: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the run a repository in each directory, and returns a folder with the same files.
fn give(gateway: &Gateway, directories: &[&str]) -> TempDir {
    give_with(gateway, directories, "true", true)
}

/// `more` runs before the first commit.
fn give_with(gateway: &Gateway, directories: &[&str], more: &str, git: bool) -> TempDir {
    let copy = TempDir::new().unwrap();
    for (index, directory) in directories.iter().enumerate() {
        let (root, mut packed) = (copy.path().join(directory), Vec::new());
        fs::create_dir_all(&root).unwrap();
        sh(&root, "git init -q; echo old | tee edited gone >committed; echo '*.log' >.gitignore; git add .");
        sh(&root, &format!("{more}; {COMMIT}; git update-ref refs/agentrun/base HEAD"));
        archive::pack(&root, &[], Links::Verbatim, Limits::FILES, &mut packed).unwrap();
        fs::remove_dir_all(root.join(".git")).unwrap();
        let source = format!("inputs.{index}");
        gateway.change(|run| {
            run.sources.insert(source.clone(), packed.into());
            run.assignment.inputs.push(Transfer { source, directory: (*directory).into(), git, upload: !git });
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
          mkdir deep; echo x | tee .agentrun-program-1.py >deep/.agentrun-program-2.py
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

#[tokio::test]
async fn files_in_inner_repositories_and_submodules_are_in_the_patch_of_an_uploaded_repository() {
    let gateway = script(&format!(
        r#"set -e; cd input/app; echo 1 >edited; rm gone; echo 2 >hollow/a; echo 3 >lib/a; rm lib/b
           for name in bare 'bare/"é' gone used; do git init -q $name; echo $name >$name/a; echo x >$name/a.log; done
           cd used; git add a; {COMMIT}; cd ..; git add used; git update-index --assume-unchanged edited"#
    ))
    .await;
    let submodules = format!(
        "git init -q lib; cd lib; echo old | tee a b >c; git add .; {COMMIT}; cd ..; git add lib; mkdir hollow
         git update-index --add --cacheinfo 160000,$(git -C lib rev-parse HEAD),hollow"
    );
    let copy = give_with(&gateway, &["app"], &submodules, false);
    assert_eq!(pod::run(&gateway).await.message, "sh exited with code 0");
    fs::copy(outputs(&gateway).path().join("changes.patch"), copy.path().join("patch")).unwrap();
    let found = sh(&copy.path().join("app"), "git apply ../patch; grep -r '' --exclude-dir .git * | LC_ALL=C sort");
    let expected =
        r#"bare/"é/a:bare/"é bare/a:bare committed:old edited:1 gone/a:gone hollow/a:2 lib/a:3 lib/c:old used/a:used "#;
    assert_eq!(found.replace('\n', " "), expected);
}

/// A scorer gets the agent's outputs so, and git must not run on what the agent set up.
#[tokio::test]
async fn a_repository_among_another_runs_outputs_gets_no_patch() {
    let gateway = script("echo 1 >input/edited").await;
    give_with(&gateway, &[""], "true", false);
    gateway.change(|run| run.assignment.inputs[0].upload = false);
    assert_eq!(pod::run(&gateway).await.outputs, None);
}
