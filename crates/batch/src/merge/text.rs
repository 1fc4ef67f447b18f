//! Writes the one translation unit of a merged group: the prefix as it is in the headers, and then each expanded tail.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Member, tail::Tail};
use crate::{
    ir::renaming::renamed,
    text::{
        lex::{Kind, tokens},
        pieces::{Piece, Text},
    },
    way::Rule,
};

/// The words that cannot be macros.
const NO_MACROS: [&str; 12] =
    ["defined", "and", "and_eq", "bitand", "bitor", "compl", "not", "not_eq", "or", "or_eq", "xor", "xor_eq"];
/// A `main` under another name draws these.
const ABOUT_MAIN: [&str; 3] = ["-Wmissing-prototypes", "-Wunreachable-code-return", "-Wmissing-noreturn"];

/// For each word, how many of some tails have it.
pub struct Mentions<'a>(HashMap<&'a [u8], usize>);

impl<'a> Mentions<'a> {
    pub fn of(tails: impl IntoIterator<Item = &'a Tail>) -> Self {
        let mut counts = HashMap::default();
        for word in tails.into_iter().flat_map(|tail| &tail.mentions) {
            *counts.entry(word.as_slice()).or_default() += 1;
        }
        Self(counts)
    }

    /// For a word of one of the tails.
    pub fn is_in_another(&self, word: &[u8]) -> bool {
        self.0.get(word).is_some_and(|&count| count > 1)
    }
}

/// With no members, this is the prefix of `first` by itself.
pub fn merged(first: &Member, members: &[&Member]) -> Text {
    let mut text = first.unit.text[..first.candidate.prefix_pieces].to_vec();
    let (conditionals, files) = text.last().map_or((0, 0), |last| (last.open_conditionals, last.open_files));
    let mut tails = ("#endif\n".repeat(conditionals) + &"# 1 \"wavekiln\" 2\n".repeat(files)).into_bytes();

    // A tail is already expanded.
    let all = || members.iter().map(|member| &member.candidate.tail);
    tails.extend(b"#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Weverything\"\n");
    let words = BTreeSet::from_iter(all().flat_map(|tail| tail.mentions.iter().chain(&tail.completed)));
    for word in words.into_iter().filter(|word| !NO_MACROS.iter().any(|it| it.as_bytes() == *word)) {
        tails.extend([b"#undef ", &word[..], b"\n"].concat());
    }
    tails.extend(
        b"#pragma clang diagnostic pop\n#pragma clang diagnostic ignored \"-Wextra-qualification\"\n",
    );
    if all().any(|tail| tail.main_end.is_some()) {
        tails.extend(
            ABOUT_MAIN.map(|it| format!("#pragma clang diagnostic ignored \"{it}\"\n")).concat().bytes(),
        );
    }

    let mentions = Mentions::of(all());
    for (number, tail) in all().enumerate() {
        write_tail(&mut tails, tail, number, &mentions);
    }
    text.push(Piece::within(0, tails));
    text
}

fn write_tail(out: &mut Vec<u8>, tail: &Tail, number: usize, mentions: &Mentions) {
    let mut copied = 0;
    for token in tokens(&tail.text).filter(|token| token.kind != Kind::Directive) {
        out.extend(&tail.text[copied..token.start]);
        copied = token.end();
        // The first tail's preamble serves them all.
        if number > 0 && tail.preamble.spans.iter().any(|span| span.contains(&token.start)) {
            continue;
        }
        if tail.main_end == Some(token.start) {
            out.extend(b"return 0;");
        }
        if let Some((_, namespace)) = tail.redeclared.iter().find(|(start, _)| *start == token.start) {
            // The compiler refuses a qualified name unless it has been declared with this signature.
            out.extend([b"(", &namespace[..], b"::", token.text, b")"].concat());
        } else if tail.declares(token.text) && mentions.is_in_another(token.text) && Rule::Renaming.applies()
        {
            out.extend(renamed(token.text, number));
        } else {
            out.extend(token.text);
        }
    }
    out.extend(&tail.text[copied..]);
    out.push(b'\n');
}
