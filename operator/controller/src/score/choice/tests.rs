use super::chosen;

/// Reports every reply that is read wrongly, and not only the first.
fn assert_reads(cases: &[(&str, &[&str])]) {
    let each = cases.iter().flat_map(|(letters, replies)| replies.iter().map(move |reply| (*letters, *reply)));
    let read = each.map(|(letters, reply)| (reply, letters, String::from_iter(chosen(reply))));
    let wrong: Vec<_> = read.filter(|(_, letters, found)| letters != found).map(|case| format!("{case:?}")).collect();
    assert!(wrong.is_empty(), "(reply, right, read):\n{}", wrong.join("\n"));
}

#[test]
fn a_letter_is_chosen_in_many_words() {
    let b = [
        "B",
        "(b)",
        "b.",
        "**B**. Benzene",
        "B. benzene",
        "b) benzene",
        "B, since a ring forms",
        "B - it boils",
        "B is the only ring.",
        "Option B",
        "The correct option is (B).",
        "answer: b",
        "ANSWER: $B$",
        "**Answer:** [B]",
        "The answer is: **option b**.",
        "## Final answer\n\nB\n\nIt boils.",
        "The answer to this question is B.",
        "The best choice here would be B",
        "The answer is, therefore, B.",
        "So B is correct.",
        "Hence option (B) is the right one.",
        "I think B is the best answer.",
        "A is wrong and B is correct.",
        "Thus (B) benzene is the correct answer.",
        "I'll go with B.",
        "I would pick option B because it boils.",
        "It’s B.",
        "Correct option: B",
        "The capital is (B) Tokyo.",
        "It boils first.\n\nB) Benzene",
        "Let me think.\nIt boils.\nB",
        "If it boils, the answer is B.",
        r"So $\boxed{\text{B}}$ it is",
        r"\boxed{\textbf{(B)}\ 42}",
        r#"{"answer": "B"}"#,
        "So: <answer>B</answer>",
        "答案是B。",
        "Answer：Ｂ",
        "That makes B the correct answer.",
        "A boils. Hence, B.",
        "B is correct, but A is close.",
        "B: C (a language)",
        "Correct answer: Option B. O",
        "The letter 'B' is the answer.",
        "The letter that gives the force is B.",
        "I'd say 'B'",
        "The capital is Tokyo (B).",
        "Going by the question, b) red cells.",
    ];
    let a = ["A is correct", "Final answer: **A**", "The answer is A because it boils", "answer: a", "Answer: a) ring"];
    assert_reads(&[("B", &b), ("A", &a), ("I", &["Answer: I", "The answer is (I)."])]);
}

#[test]
fn a_word_a_denial_or_a_supposition_chooses_nothing() {
    let replies = [
        "",
        "0",
        "A cell divides in two",
        "Answer: I cannot tell",
        "Answer: I'm not sure",
        "The answer is a ring.",
        "The correct answer is \"A whale.\"",
        "The answer is a 5-carbon ring.",
        "The answer is Benzene",
        "The answer is X-ray diffraction.",
        "The answer is e.g. a ring",
        "B is not correct",
        "Option B is incorrect.",
        "B isn't the answer.",
        "The answer is not B.",
        "if B is correct",
        "We must check whether option B is correct.",
        "If the answer is B, it boils.",
        "I don't think B is correct.",
        "I would not choose B.",
        "Neither A nor B is correct.",
        "A tempting answer is B.",
        "Vitamin C is the best choice.",
        "Let us look at option A. It",
        "E. coli is a bacterium.",
        "Answer: N/A",
        "We get:\nf'(x",
        "The option that fails is B.",
        r"\boxed{E = mc^2}",
    ];
    assert_reads(&[("", &replies)]);
}

#[test]
fn only_another_statement_of_the_answer_replaces_one() {
    let asides = [
        "Choice D fails for n = 0.",
        "Answer D is wrong.",
        r"Recall \boxed{E = mc^2}.",
        r"So \boxed{C_2}.",
        r"So \boxed{A \cup C}.",
        "\nChoice: D is a distractor.",
        "It is E. coli.",
        "So the answer is E. coli.",
        "It is C that fails.",
        "The unit? It is K.",
        "A is correct only for n > 0.",
        "Statement A is correct, but beside the point.",
        "If n were 0, the answer would be D.",
        "One might choose D.",
        "The wrong answer is D.",
        "\nA) is too small\nC) is too large",
        "I hope that helps.",
    ];
    for aside in asides {
        assert_reads(&[("B", &[&format!("Answer: B. {aside}"), &format!("So B is correct. {aside}")])]);
    }
    let corrected = [
        "The answer is A. Wait, no: the answer is C.",
        "A. No, sorry, it's actually option C",
        "Answer: A. On reflection, C is correct.",
        "The answer is A. But that boils. So C is correct.",
        "A is correct. No, C is correct.",
        r"Answer: A. Checking again gives \boxed{C}",
        "A. Paris is a city.\nB. Rome is one too.\nC is correct.",
    ];
    assert_reads(&[("C", &corrected)]);
}

#[test]
fn several_letters_are_all_read_and_a_hedge_is_none() {
    let both = [
        "A, C",
        "AC",
        "a,c",
        "A C",
        r#"["A", "C"]"#,
        "Answer: C, A",
        "Answer: A/C",
        "Answer: CA",
        "Answer: A as well as C",
        "Answer:\n- A\n- C",
        "The answers are (A) and (C).",
        "Answer: **A** and **C**, because both boil",
        "Both A and C are correct.",
        "A is correct. B is not. C is also correct.",
        "Answer: A) Paris and C) Rome",
        "A. Paris\nC. Rome",
        r"\boxed{A, C}",
        r"\boxed{A} and \boxed{C}",
    ];
    let one = [
        "Answer: A, because C fails",
        "Answer: A, not C",
        "Answer: A, C is too large",
        "Answer: A, C and D are wrong",
        "Answer: A, I think",
        "Answer: A, a mammal",
        "Answer: A, E. coli",
        "Answer: A (B and C)",
        "Answer: A) B and C",
        "Answer: (A) Both (B) and (C)",
        "Answer: A) Paris, and C) Rome is wrong",
    ];
    let hedges = ["Answer: A or C", "A (or maybe C)", "Either A or C is correct.", "Answer: A) Paris or C) Rome"];
    assert_reads(&[("AC", &both), ("A", &one), ("", &hedges)]);
}

#[test]
fn any_text_is_read_to_its_end() {
    let pieces = ["A", "b", " ", "\n", "\\", "'", "’", "é", "答", "(", ")", "*", ".", ",", "answer", "is", "or", "<"];
    let mut seed = 1_usize;
    for _ in 0..2000 {
        let noise = (0..12).map(|_| {
            seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
            pieces[(seed >> 16) % pieces.len()]
        });
        assert_reads(&[("D", &[&format!("{} etc.\nAnswer: D", String::from_iter(noise))])]);
    }
}

#[test]
fn an_options_text_neither_rejects_it_nor_adds_a_letter() {
    let b = [
        "Answer: B. False",
        "Answer: B False",
        "B) Cannot be determined",
        "(B) False",
        "B. Incorrect",
        "Let me think.\nB) Not enough information",
        "The answer is B. Not enough information",
        "The answer is (B) doesn't change",
        "The answer is B not A.",
        r"\boxed{B} not A",
        "A. False\nB. True\nC. False",
        "A. Incorrect\nB. Correct",
        "The answer is B, I and II only.",
        "Answer: B, I only",
        "(B) (R)-2-butanol",
        "Answer: (B) (E)-but-2-ene",
        "Answer: B (Paris), and C (Rome) is wrong",
        "Answer: B (Paris), C (Rome) lies in Italy",
    ];
    let a = ["The answer is A based on the passage.", "Answer: A according to it", "The answer is A given the data."];
    let none = [
        "Answer: A - Paris or C - Rome",
        "Answer: A (Paris) or C (Rome)",
        "Option B: incorrect, as it boils.",
        "Answer: B is not correct",
    ];
    let both = ["Answer: A (Paris) and C (Rome)", "Answer: A (Paris), C (Rome)"];
    assert_reads(&[("B", &b), ("A", &a), ("", &none), ("AC", &both)]);
}

#[test]
fn a_conditional_yields_only_to_an_earlier_statement_of_the_answer() {
    let b = [
        "A. 3 is too small.\nB. 4 fits.\nAssuming ideal gas, the answer is B.",
        "A. 3 is too small.\nB. 4 fits.\nIf we plug it in, it holds, so the answer is B",
        "A. 3 is too small.\nB. 4 fits.\nIf it is ideal, the answer would be B.",
        "A. 3 is too small.\nB. 4 fits.\nThe answer is B given the data.",
        "A. 3 is too small.\nAssuming ideal gas, the answer is B.",
        "The answer is B. Without friction the answer would be C.",
        "The answer is B. For a solid, the answer would be C.",
        "The answer is B given the data. If n is 0, the answer is C.",
        "B. Benzene\nIf it were a solid, the answer would be C.",
        "If n is 0, the answer is C. B is correct.",
        "Without friction the answer would be B.",
    ];
    assert_reads(&[("B", &b)]);
}
