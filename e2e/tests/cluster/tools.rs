//! The tools under gVisor, in the default image and in the least one.

use agentrun_crds::Phase;
use agentrun_e2e::script::{Turn, bash, submit};
use agentrun_protocol::journal::Event;
use agentrun_protocol::message::ToolResult;
use serde_json::{Value, json};

use crate::harness::{Test, assert_contains, setting, test};

fn tool(name: &str, arguments: Value) -> Turn {
    Turn::default().call(name, arguments)
}

fn python(code: &str) -> Turn {
    tool("python", json!({"code": code}))
}

fn editor(arguments: Value) -> Turn {
    tool("str_replace_editor", arguments)
}

/// Runs the steps with every tool on offer. Each result must hold its text.
async fn check<const N: usize>(t: &Test, mut spec: Value, steps: [(Turn, &str); N]) -> Vec<ToolResult> {
    let (turns, expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    spec["agent"]["tools"] =
        json!(["execute_bash", "str_replace_editor", "python", "load_skill", "read_resource", "submit"]);
    t.scripted("tools", turns.into_iter().chain([submit("done")]), spec).await;
    let events = t.journal(&t.ends("tools", Phase::Succeeded, "Submitted").await).await.into_iter();
    let results: Vec<_> = events.filter_map(|e| if let Event::ToolResult(r) = e { Some(r) } else { None }).collect();
    assert_eq!(results.len(), N + 1);
    results.iter().zip(expected).for_each(|(result, expected)| assert_contains(&result.output, expected));
    results
}

#[tokio::test]
async fn the_default_image_serves_edits_plots_and_runs_a_read_only_skill() {
    test(async |t| {
        let skills = json!([
            {"path": "sums/SKILL.md", "text": "---\nname: sums\ndescription: Adds.\n---\nRun add."},
            {"path": "sums/add", "text": "#!/bin/sh\necho sum=$(($1 + $2))"},
        ]);
        let spec = json!({"sandbox": {"image": setting("AGENTRUN_SANDBOX_IMAGE")}, "agent": {"skills": skills}});
        let page = "my site/index.html";
        let plot = "import matplotlib.pyplot as p, os\np.plot([1, 2])\np.savefig(os.environ['PLOT'])\nprint('saved')";
        let steps = [
            (editor(json!({"command": "create", "path": page, "file_text": "\told\r\nend"})), "Wrote"),
            (bash("cd 'my site'; export PLOT=a.png; python3 -m http.server -b 127.0.0.1 8123 & echo up"), "up"),
            (editor(json!({"command": "str_replace", "path": page, "old_str": "old\n", "new_str": "a\nb\n"})), "2\tb"),
            (bash("until curl -s 127.0.0.1:8123; do sleep 0.1; done"), "\ta\r\nb\r\nend"),
            (python(plot), "saved"),
            (editor(json!({"command": "view", "path": "my site/a.png"})), "is an image"),
            (tool("load_skill", json!({"name": "sums"})), "is /.agentrun/skills/sums,"),
            (bash("/.agentrun/skills/sums/add 2 3"), "sum=5"),
            (
                editor(json!({"command": "create", "path": "/.agentrun/skills/sums/add", "file_text": ""})),
                "Can't write",
            ),
            (bash("grep ' /.agentrun ' /proc/mounts"), " ro"),
        ];
        let results = check(t, spec, steps).await;
        assert!(results[5].images[0].base64.starts_with("iVBORw0KGgo"));
    })
    .await;
}

#[tokio::test]
async fn in_the_least_image_a_time_out_kills_one_command_and_the_editor_works() {
    test(async |t| {
        let steps = [
            (bash("cd /tmp; sleep 600 & export EARLIER=$!"), "[no output]"),
            (bash("trap '' TERM; (setsid sleep 600 & echo $! >pid); echo so far; sleep 600"), "so far\n[timed out"),
            (bash("read p <pid && while [ -e /proc/$p ]; do sleep 0.1; done && kill $EARLIER && echo fine"), "fine"),
            (editor(json!({"command": "insert", "path": "/tmp/pid", "insert_line": 0, "new_str": "a"})), "1\ta\n"),
            (bash("while :; do :; done & while :; do echo y; done"), "[timed out after 5 s"),
            (python("print(1)"), "no python3"),
        ];
        check(t, json!({"limits": {"commandTimeoutSeconds": 5}}), steps).await;
    })
    .await;
}
