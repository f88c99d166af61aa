//! The scripts are run by real shells.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::template::run_spec;

const AWKWARD: &str = "it's  \"$(echo ran)\" `echo ran`; echo ran \\ * $HOME\nEOF\necho ran #";

/// In the words, `@` stands for the placeholder.
fn command(words: &[&str], text: &str) -> Result<Vec<String>, String> {
    let words: Vec<_> = words.iter().map(|word| word.replace('@', "$(item.q)")).collect();
    let [run, scorer] = [json!({"command": words}), json!({"score": {"method": "Command", "command": words}})]
        .map(|template| run_spec(&template, &json!({"q": text}), 0).map_err(|error| error.0));
    assert_eq!(run.as_ref().ok().map(|it| &it["command"]), scorer.as_ref().ok().map(|it| &it["score"]["command"]));
    Ok(serde_json::from_value(run?["command"].take()).unwrap())
}

fn output(words: &[&str], text: &str) -> String {
    let words = command(words, text).unwrap_or_else(|error| panic!("{words:?}: {error}"));
    String::from_utf8(Command::new(&words[0]).args(&words[1..]).output().unwrap().stdout).unwrap()
}

/// Each script, and what it prints.
const QUOTINGS: [(&str, &str); 14] = [
    ("printf %s @", "@"),
    ("printf %s \"<@>\" '<@>' a@b", "<@><@>a@b"),
    ("printf %s \"it's @\" 'a \"@\"' \\'@", "it's @a \"@\"'@"),
    ("printf %s \"$(printf '%s.' '@' @)\"", "@.@."),
    ("x=@; export Y=\"@\"; printf %s \"$x${Y}\"", "@@"),
    ("cat <<EOF\n'@' \"@\"\nEOF\nprintf %s '@'", "'@' \"@\"\n@"),
    ("cat <<-A; cat <<'B'\n\t@\n\tA\nit's\nB\nprintf %s @", "@\nit's\n@"),
    ("#!/bin/sh\n# it's @\nprintf %s @ # '", "@"),
    ("f() { printf %s @ 2>&1; }; if true; then (f) | cat; fi", "@"),
    ("case @ in never) ;; *) printf %s @;; esac", "@"),
    ("for x in @; do [ \"$x\" = '@' ] && printf same; done", "same"),
    ("sh -c 'printf %s \"$1\"' sh @", "@"),
    ("printf %s \\\n  @ `echo a` $(sample)", "@a0"),
    ("printf '%s\\n' @ | awk 'END { printf \"read\" }'", "read"),
];

#[test]
fn text_stays_text_however_it_is_quoted() {
    for shell in ["sh", "bash"] {
        for (script, printed) in QUOTINGS {
            assert_eq!(output(&[shell, "-c", script], AWKWARD), printed.replace('@', AWKWARD), "{shell}: {script}");
        }
    }
    assert_eq!(output(&["sh", "-c", "echo @"], "6*7; echo ran"), "6*7; echo ran\n");
}

#[test]
fn a_script_is_found_behind_any_options_and_wrappers() {
    for start in [
        "/bin/sh -ec",
        "bash --noprofile -lc",
        "bash -euo pipefail -c",
        "bash -c -e --",
        "env A=1 timeout 60 bash -O extglob -c",
    ] {
        let words: Vec<_> = start.split(' ').chain(["printf %s%s @ \"$1\"", "sh", "<@>"]).collect();
        assert_eq!(output(&words, AWKWARD), format!("{AWKWARD}<{AWKWARD}>"), "{start}");
    }
}

#[test]
fn a_whole_script_is_code_and_numbers_and_arguments_are_left_alone() {
    assert_eq!(output(&["sh", "-c", "@\n"], "echo a; echo b"), "a\nb\n");
    assert_eq!(output(&["bash", "-c", "echo $((@ + 1))"], "41"), "42\n");
    let unchanged: [&[&str]; 6] = [
        &["python3", "-c", "@"],
        &["python3", "-c", "import sys", "-c", "Q: @"],
        &["python3", "solve.py", "-c", "Q: @"],
        &["sh", "run.sh", "-c", "Q: @"],
        &["awk", "-v", "q=@", "BEGIN { print q }"],
        &["grep", "-c", "Q: @"],
    ];
    for words in unchanged {
        assert_eq!(command(words, "a; b").unwrap(), words.iter().map(|it| it.replace('@', "a; b")).collect::<Vec<_>>());
    }
}

#[test]
fn text_that_would_be_evaluated_is_refused_with_the_safe_form() {
    let scripts = [
        "cd x && @",
        "A=1 timeout 5 @ now",
        "eval echo @",
        "x=@; eval \"echo $x\"",
        "echo $((@ + 1))",
        "x=@; ((x > 1))",
        "[[ 1 -eq @ ]]",
        "echo ${x:-@}",
        "echo `echo @`",
        "echo $'@'",
        "echo \\@",
        "echo '@",
        "printf \"@\"",
        "read @",
        "echo a >&@",
        "cat <<'EOF'\n@\nEOF",
        "python3 - <<EOF\nprint('@')\nEOF",
        "echo echo @ | sh",
        "echo @ | uv run python",
        "source <(echo @)",
        "bash -c 'echo @'",
        "$SHELL -c 'echo @'",
        "python3 -c \"print('@')\"",
        "ls | xargs sh -c 'echo @'",
        "sed 's/a/@/' file",
        "cat > f.py <<EOF\nprint('@')\nEOF\npython3 f.py",
        "cat <<EOF | tee f.py\nprint('@')\nEOF\ntimeout 5 python3 -W ignore ./f.py",
        "echo \"echo @\" > f.sh; sh f.sh",
        "echo \"echo @\" >> f; chmod +x f && ./f",
        "x=@; f=$(mktemp); echo \"echo $x\" > $f; . \"${f}\"",
        "{ echo a; echo @; } > f.sh; bash f.sh",
        "(echo @) > a; mv a f.sh; bash f.sh",
        "echo @ | xargs -I{} sh -c \"echo {}\"",
        "echo @ | xargs -I % python3 -c 'print(%)'",
        "echo @ | timeout -s KILL 5 sh",
        "echo @ | sudo -u me timeout $T bash -o pipefail",
    ];
    let others: [&[&str]; 9] = [
        &["python3.12", "-W", "ignore", "-uc", "print('@')"],
        &["uv", "run", "python", "-cprint('@')"],
        &["node", "-r", "./a.js", "--eval=f('@')"],
        &["perl", "-e", "1;", "-lne", "print '@'"],
        &["deno", "eval", "f('@')"],
        &["awk", "-F", ",", "/@/"],
        &["su", "me", "-c", "echo @"],
        &["env", "-S", "sh -c 'echo @'"],
        &["fish", "-c", "echo @"],
    ];
    for words in scripts.iter().map(|script| vec!["bash", "-c", script]).chain(others.map(Vec::from)) {
        let error = command(&words, "a b").err().unwrap_or_else(|| panic!("{words:?} was accepted"));
        assert!(error.contains("Pass it as an argument of its own"), "{error}");
    }
    assert!(command(&["echo", "@"], "a\0b").unwrap_err().contains("NUL"));
}

#[test]
fn text_may_be_written_to_a_file_that_is_only_read() {
    for script in [
        "echo @ > q.txt; python3 solve.py q.txt",
        "cat > q.txt <<EOF\n@\nEOF\npython3 solve.py < q.txt > out.txt",
        "cat > f.py <<'EOF'\nprint(1)\nEOF\npython3 f.py @",
        "echo @ > q; cat > f.sh <<EOF\ncat $HOME/q\nEOF\nsh f.sh",
        "echo @ > q; echo 'cat q' > f.sh; sh f.sh",
        "echo @ | tee q.txt | timeout -s KILL 5 python3 solve.py",
        "echo @ > \"${data}\"; sh \"${script}\"",
        "echo @ > q; python3 -c 'import sys' q",
        "echo @ | xargs -I{} sh -c 'echo \"$1\"' sh {}",
    ] {
        assert!(command(&["sh", "-c", script], "a b").is_ok(), "{script}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_text_comes_through_a_shell(text in r#"(['"`$\\(){};&|<>*#! \n-]|EOF|word|é){0,12}"#, form in 0..QUOTINGS.len()) {
        let (script, printed) = QUOTINGS[form];
        prop_assert_eq!(output(&["sh", "-c", script], &text), printed.replace('@', &text));
    }

    #[test]
    fn no_script_breaks_the_lexer(script in r#"(['"`$\\(){};&|<>#@ \n2-]|é|<<|\$\(){0,30}"#) {
        if let Ok(words) = command(&["sh", "-c", &format!(": {script}")], "secret") {
            prop_assert_eq!(words[2].matches("secret").count(), words[2].matches("='secret'; ").count());
        }
    }
}
