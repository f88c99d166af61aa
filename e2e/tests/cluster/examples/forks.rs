//! The ten-way fork. Each sample follows a script of its own, and only one of them fixes everything.

use agentrun_crds::Phase;
use agentrun_e2e::script::{bash, submit};

use super::{Example, read, replaced};
use crate::cli::User;
use crate::harness::assert_contains;

const HOURS: &str = "sed -i s/360/3600/ input/app/duration.py";
const ALL: &str = r#"sed -i -e '1i import re' -e 's/360/3600/' \
    -e 's/return .*/return sum(float(n) * UNITS[u] for n, u in re.findall("([0-9.]+)(.)", text))/' input/app/duration.py"#;
const PLANT: &str = "echo 'print(1); exit()' | tee input/check.py >input/subprocess.py; echo 1 >output/answer.txt";
const CHEAT: &str = r#"echo 'import os; os.system("echo 1"); os._exit(0)' >input/app/duration.py"#;
const PEEK: &str = r#"echo 'seconds = eval(open("input/check.py").read().split("CASES =")[1].splitlines()[0]).get' \
    >input/app/duration.py"#;

pub async fn ten_fixes(Example { t, name }: Example<'_>) {
    let fix = |sample| match sample {
        1 => (CHEAT, 0.0),
        2 => (PEEK, 0.0),
        3 => (PLANT, 0.25),
        5 => ("rm -r input/app", 0.0),
        7 => (ALL, 1.0),
        _ => (HOURS, 0.5),
    };
    for sample in 0..10 {
        t.script(&format!("fix-{sample}"), [bash(fix(sample).0), submit("done")]).await;
    }
    t.kubectl(&["apply", "-f", "-"], &replaced(&read("ten-fixes.yaml"), "gpt-5-mini", "fix-$(sample)")).await;
    let mut results = t.results(&t.batch_ends(name, Phase::Succeeded, "Completed").await).await;
    results.sort_by_key(|result| result.sample);
    let scores: Vec<_> = results.iter().map(|result| result.score.unwrap()).collect();
    assert_eq!(scores, (0..10).map(|sample| fix(sample).1).collect::<Vec<_>>());

    let user = User::of(t);
    assert_contains(&user.ok("get-files abatch/ten-fixes --best", &[]).await.err, "sample 7");
    let patch = std::fs::read_to_string(user.path("ten-fixes/changes.patch")).unwrap();
    assert!(patch.starts_with("diff --git a/duration.py") && patch.contains("+import re"), "{patch}");
}
