//! Runs that are programs. Those in `files` show how they succeed.

use agentrun_crds::Phase;
use agentrun_protocol::journal::{Event, Stream};
use serde_json::json;

use crate::harness::{assert_contains, test};

#[tokio::test]
async fn a_failed_program_keeps_its_log_and_outputs_and_fails_the_run_that_needs_it() {
    test(async |t| {
        t.program("dependent", "true", json!({"inputs": [{"fromRun": {"name": "failing"}}]})).await;
        let script = "sleep 600 & echo half >$AGENTRUN_OUTPUT_DIR/part; echo working; echo 'bad row' >&2; exit 3";
        t.program("failing", script, json!({})).await;

        let run = t.ends("failing", Phase::Failed, "CommandFailed").await;
        let result = run.state().result.as_ref().unwrap();
        assert_eq!(result.exit_code, Some(3));
        assert_contains(&result.message, "exited with code 3: bad row");

        t.until_no_pod(&run).await;
        let events = t.journal(&run).await;
        for (stream, text) in [(Stream::Stdout, "working\n"), (Stream::Stderr, "bad row\n")] {
            assert!(events.contains(&Event::Output { stream, text: text.into() }), "{events:?}");
        }
        assert_eq!(std::fs::read_to_string(t.fetch_outputs(&run).await.path().join("part")).unwrap(), "half\n");

        let dependent = t.ends("dependent", Phase::Failed, "DependencyFailed").await;
        assert_contains(dependent.state().message.as_ref().unwrap(), "CommandFailed");
        assert_eq!(dependent.state().pod_name, None);
    })
    .await;
}
