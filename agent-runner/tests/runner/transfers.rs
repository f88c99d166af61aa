//! Inputs into the workspace, and outputs out of it.

mod leftovers;

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agentrun_protocol::archive::{self, Limits, Links};
use agentrun_protocol::assignment::Transfer;
use agentrun_protocol::wire::Code;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, copy};
use tokio::net::{TcpListener, TcpStream};

use crate::gateway::Gateway;
use crate::pod;
use crate::programs::script;

const MIB: usize = 1 << 20;

pub fn give(gateway: &Gateway, directory: &str, files: &[(&str, &[u8])]) {
    gateway.change(|run| {
        let source = format!("inputs.{}", run.assignment.inputs.len());
        run.sources.insert(source.clone(), archive::pack_files(files.iter().copied()).unwrap().into());
        run.assignment.inputs.push(Transfer { source, directory: directory.into(), ..Transfer::default() });
    });
}

pub fn outputs(gateway: &Gateway) -> TempDir {
    let (folder, stored) = (TempDir::new().unwrap(), gateway.run().outputs.clone().unwrap());
    archive::unpack(&stored[..], folder.path(), Links::Verbatim, Limits::FILES).unwrap();
    folder
}

#[tokio::test]
async fn inputs_are_unpacked_in_order_and_no_outputs_cost_no_write() {
    let gateway = script("cd input; cat 'é b' sub/deep/c; ./run").await;
    give(&gateway, "", &[("é b", b"old "), ("run", b"#!/bin/sh\necho ran")]);
    give(&gateway, "sub", &[("deep/c", b"deep ")]);
    give(&gateway, "", &[("é b", b"new ")]);
    let outcome = pod::run(&gateway).await;
    assert_eq!((outcome.answer.unwrap().as_str(), outcome.outputs, gateway.run().uploads), ("new deep ran", None, 0));
}

#[tokio::test]
async fn an_input_that_cannot_be_had_or_placed_ends_the_run_and_is_named() {
    for (is_missing, message) in [(true, "spec.inputs[1]: NotFound"), (false, "spec.inputs[1]: a/b: ")] {
        let gateway = script("touch started").await;
        give(&gateway, "", &[("a", b"a file, where the next input wants a folder")]);
        give(&gateway, "", &[("a/b", &vec![0; 4 * MIB])]);
        gateway.change(|run| run.sources.retain(|source, _| !is_missing || source == "inputs.0"));
        let outcome = pod::run(&gateway).await;
        assert_eq!((outcome.reason.as_str(), gateway.file("started")), ("InputFailed", None));
        assert!(outcome.message.starts_with(message), "{}", outcome.message);
    }
}

#[tokio::test]
async fn outputs_leave_out_the_home_directory_and_what_is_not_a_file() {
    let gateway = script("echo secret >$HOME/cache; echo kept >result; mkfifo pipe; ln -s result link").await;
    gateway.change(|run| run.assignment.workspace.output_path = run.assignment.workspace.path.clone());
    let stats = pod::run(&gateway).await.outputs.unwrap().stats;
    assert_eq!((stats.files, stats.bytes, stats.notes), (1, 5, vec!["pipe: not a file, folder or link".into()]));
    let folder = outputs(&gateway);
    assert_eq!(fs::read_to_string(folder.path().join("link")).unwrap(), "kept\n");
    assert!(!folder.path().join(".home").exists());
}

#[tokio::test]
async fn a_file_that_is_linked_into_the_outputs_comes_with_them() {
    let links = "ln -s ../work relative; ln -s $PWD/relative absolute; ln -s relative onward; ln -s /bin/sh tool";
    let gateway = script(&format!("echo kept >work; echo >~/own; cd output; {links}; ln -s ~/own home")).await;
    pod::run(&gateway).await;
    let folder = outputs(&gateway);
    fs::remove_file(gateway.workspace.path().join("work")).unwrap();
    for name in ["relative", "absolute", "onward"] {
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), "kept\n", "{name}");
    }
    assert!(folder.path().join("tool").is_symlink() && folder.path().join("home").is_symlink());
}

#[tokio::test]
async fn a_folder_that_is_too_deep_does_not_cost_the_other_outputs() {
    let gateway = script(&format!("mkdir -p output/{}; echo kept >output/result", "d/".repeat(200))).await;
    assert_eq!(pod::run(&gateway).await.outputs.unwrap().stats.skipped, 1);
    assert!(outputs(&gateway).path().join("result").exists());
}

#[tokio::test]
async fn outputs_that_are_refused_are_reported() {
    let gateway = script("echo x >output/x").await;
    gateway.change(|run| run.refuse_transfers = Some(Code::TooLarge));
    let outcome = pod::run(&gateway).await;
    assert!(outcome.outputs.is_none() && outcome.message.contains("TooLarge"), "{outcome:?}");
}

#[tokio::test]
async fn transfers_that_are_cut_halfway_are_repeated() {
    let mut gateway = script("cp input/big output/").await;
    let big: Vec<u8> = (0..8 * MIB).map(|index| (index % 251) as u8).collect();
    give(&gateway, "", &[("big", &big)]);
    let cuts = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    gateway.address = cutting_proxy(gateway.address, cuts.clone()).await;
    assert!(pod::run(&gateway).await.succeeded);
    assert!(cuts.iter().all(|cut| cut.load(Ordering::SeqCst)));
    assert_eq!((gateway.run().downloads.len(), gateway.run().uploads), (2, 1));
    assert!(fs::read(outputs(&gateway).path().join("big")).unwrap() == big);
}

/// Once in each direction, drops a connection that has carried a mebibyte.
async fn cutting_proxy(target: SocketAddr, cuts: Arc<[AtomicBool; 2]>) -> SocketAddr {
    async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, cut: &AtomicBool) {
        let passed = copy(&mut (&mut from).take(MIB as u64), &mut to).await;
        if passed.is_ok_and(|count| count == MIB as u64) && cut.swap(true, Ordering::SeqCst) {
            let _ = copy(&mut from, &mut to).await;
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let (near, far) = (near.into_split(), TcpStream::connect(target).await.unwrap().into_split());
            let cuts = cuts.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = pass(near.0, far.1, &cuts[0]) => {}
                    () = pass(far.0, near.1, &cuts[1]) => {}
                }
            });
        }
    });
    address
}
