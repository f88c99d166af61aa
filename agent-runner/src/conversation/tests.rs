use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn prose(text: &str) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

fn calling(names: &[&str]) -> Reply {
    let call = |(index, name): (usize, &&str)| ToolCall {
        id: index.to_string(),
        name: name.to_string(),
        arguments: format!(r#"{{"answer":"call {index}"}}"#),
    };
    Reply { calls: names.iter().enumerate().map(call).collect(), ..Reply::default() }
}

/// Does as the conversation says until it ends or the replies run out.
fn play(replies: impl IntoIterator<Item = Reply>) -> Conversation {
    let (mut conversation, mut replies) = (Conversation::default(), replies.into_iter());
    loop {
        let event = match conversation.next() {
            Next::SetTask => Some(Event::Task(Task::default())),
            Next::AskModel => replies.next().map(Event::Reply),
            Next::Call { call, cut_short: is_error } => {
                Some(Event::ToolResult(ToolResult { call_id: call.id, is_error, ..ToolResult::default() }))
            }
            Next::Remind { .. } => Some(Event::Note { text: String::new() }),
            Next::End(_) => None,
        };
        let Some(event) = event else { return conversation };
        conversation.apply(event);
    }
}

/// The reason and the answer, if the replies end the run.
fn ending(replies: impl IntoIterator<Item = Reply>) -> Option<String> {
    let Next::End(outcome) = play(replies).next() else { return None };
    assert_eq!(outcome.succeeded, outcome.answer.is_some());
    Some(format!("{}: {}", outcome.reason, outcome.answer.unwrap_or_default()))
}

#[test]
fn the_last_submission_of_a_reply_is_the_answer() {
    assert_eq!(ending([calling(&["submit", "submit", "execute_bash"])]).unwrap(), "Submitted: call 1");
}

#[test]
fn only_three_replies_in_a_row_end_the_run_in_prose() {
    assert_eq!(ending([prose("a"), prose("b"), calling(&["execute_bash"]), prose("c"), prose("d")]), None);
    assert_eq!(ending(["a", " b\n", " "].map(prose)).unwrap(), "Answered: b");
    assert_eq!(ending(["", "\n", ""].map(prose)).unwrap(), "NoAnswer: ");
}

#[test]
fn what_the_output_limit_cut_short_is_no_answer() {
    let cut = |reply| Reply { truncated: true, ..reply };
    assert_eq!(ending(["a", "b", "c"].map(prose).map(cut)).unwrap(), "NoAnswer: ");
    assert_eq!(ending([cut(calling(&["submit"]))]), None);
    assert_eq!(ending([cut(calling(&["submit", "submit"]))]).unwrap(), "Submitted: call 0");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Providers refuse any other history.
    #[test]
    fn each_reply_is_followed_by_its_results_in_order_or_by_one_note(
        replies in vec(vec(prop_oneof![9 => Just("execute_bash"), 1 => Just("submit")], 0..3), 0..12),
    ) {
        let conversation = play(replies.iter().map(|names| calling(names)));
        let steps: Vec<_> = conversation.turns().chunk_by(|_, next| !matches!(next, Turn::Reply(_))).collect();
        for (step, names) in steps.iter().zip(&replies) {
            let answered: Vec<_> = results(step).map(|result| result.call_id.parse::<usize>().unwrap()).collect();
            prop_assert_eq!(answered, Vec::from_iter(0..names.len()));
            prop_assert!(step.len() <= 1 + names.len().max(1));
        }
        prop_assert_eq!(conversation.summary().steps as usize, steps.len());
    }
}
