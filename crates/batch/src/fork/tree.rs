//! Writes several texts as one, in which what they have in common stands once.
//!
//! Where they part, the text includes a marker. The compiler forks there, and each child reads a file that sets a macro
//! to its own number, so that the preprocessor skips the branches of the others:
//!
//! ```text
//! ...what a.cpp and b.cpp have in common...
//! #include "wk-fork"
//! #if wavekiln_branch == 0
//! ...the rest of a.cpp...
//! #elif wavekiln_branch == 1
//! ...the rest of b.cpp...
//! #endif
//! ```

use std::{collections::BTreeMap, sync::Arc};

use engine::Blob;

use super::ROOT;
use crate::text::pieces::{Piece, Text};

const BRANCH: &str = "wavekiln_branch";

#[derive(Default)]
pub(super) struct Tree {
    pub text: Vec<u8>,
    /// The file of each node but the root.
    pub files: BTreeMap<String, Blob>,
    /// One for each of the texts.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Default)]
pub(super) struct Leaf {
    pub node: String,
    /// A shared piece names the includers of the first text that has it. These are the names, with this text's own.
    pub includers: Vec<(String, String)>,
}

impl Tree {
    pub fn new(preamble: &str, texts: &[&Text]) -> Self {
        let leaves = vec![Leaf::default(); texts.len()];
        let mut tree = Self { text: preamble.into(), leaves, ..Self::default() };
        tree.write(ROOT, texts, &Vec::from_iter(0..texts.len()), 0);
        tree
    }

    /// `members` have the same pieces before `start`.
    fn write(&mut self, node: &str, texts: &[&Text], members: &[usize], start: usize) {
        let first = texts[members[0]];
        if let [only] = members {
            first[start..].iter().for_each(|piece| self.text.extend(&piece.text));
            self.leaves[*only].node = node.to_owned();
            return;
        }
        let shared_piece = |member: usize, at: usize| shareable(texts[member]).get(at).map(|it| it.identity);
        let is_common = |&at: &usize| {
            let identity = shared_piece(members[0], at);
            identity.is_some() && members.iter().all(|&member| shared_piece(member, at) == identity)
        };
        let end = start + (start..).take_while(is_common).count();
        for (at, piece) in first.iter().enumerate().take(end).skip(start) {
            self.text.extend(&piece.text);
            for &member in members {
                let pairs = piece.includers.iter().zip(&texts[member][at].includers);
                let differing = pairs.filter(|(shown, own)| shown != own);
                self.leaves[member]
                    .includers
                    .extend(differing.map(|(shown, own)| (as_in_messages(shown), as_in_messages(own))));
            }
        }

        let mut branches = BTreeMap::<_, Vec<usize>>::new();
        for &member in members {
            branches.entry(shared_piece(member, end).ok_or(member)).or_default().push(member);
        }
        let open = end.checked_sub(1).map_or(0, |last| first[last].open_conditionals);
        self.add(&format!("\n{}#include \"{node}\"\n", "#endif\n".repeat(open)));
        for (number, branch) in branches.values().enumerate() {
            let (child, keyword) = (format!("{node}.{number}"), if number == 0 { "if" } else { "elif" });
            self.files
                .insert(child.clone(), Blob::new(format!("#undef {BRANCH}\n#define {BRANCH} {number}\n")));
            self.add(&format!("#{keyword} {BRANCH} == {number}\n{}", "#if 1\n".repeat(open)));
            self.write(&child, texts, branch, end);
        }
        self.add("#endif\n");
    }

    fn add(&mut self, text: &str) {
        self.text.extend(text.as_bytes());
    }
}

fn as_in_messages((file, line): &(String, usize)) -> String {
    format!("from {file}:{line}:")
}

fn shareable(text: &Text) -> &[Arc<Piece>] {
    &text[..text.len().saturating_sub(1)]
}

/// How many bytes `text` adds to a tree that has `other`.
pub(super) fn added_size(text: &Text, other: Option<&Text>) -> usize {
    let pairs = shareable(text).iter().zip(other.map_or(&[][..], shareable));
    let common = pairs.take_while(|(a, b)| a.identity == b.identity).count();
    text[common..].iter().map(|piece| piece.text.len()).sum()
}
