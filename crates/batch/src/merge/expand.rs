//! Expands units' texts with a forked preprocessor, and judges each as a prefix and a tail.

use std::{collections::BTreeMap, sync::Arc};

use engine::{Cost, Digest, Task};
use memchr::memmem;
use toolchain::Result;

use super::{prefix::Prefix, syntax::code, tail::Tail};
use crate::{
    fork::{Forking, Output, Written, unpack},
    text::{
        lex::tokens,
        marker::Marker,
        pieces::{Piece, Text, meaning},
    },
    unit_pass::{Compiler, Loaded},
    way::{Cause, Reason},
};

const BOUNDARY: &str = "\nwavekiln_tail_starts_here\n";

/// A unit that may be merged.
pub struct Candidate {
    pub prefix: Arc<Prefix>,
    /// How many of the unit's pieces the prefix is made of.
    pub prefix_pieces: usize,
    pub tail: Tail,
}

impl Candidate {
    /// Of all that the compiler gets from the text and the defines. `None` if that is more than the expanded text.
    pub fn digest(&self) -> Option<Digest> {
        Some(Digest::of([self.prefix.digest?.hash, meaning(&self.tail.text).hash].concat()))
    }
}

pub type Verdict = std::result::Result<Candidate, Reason>;

pub fn judge(task: &Task, compiler: &Compiler, units: &[&Loaded]) -> Result<Vec<Verdict>> {
    let mut by_prefix = BTreeMap::<_, Vec<usize>>::new();
    for (index, unit) in units.iter().enumerate() {
        let identities = unit.text[..prefix_pieces(&unit.text)].iter().map(|piece| piece.identity);
        by_prefix.entry(Vec::from_iter(identities)).or_default().push(index);
    }
    let classes = Vec::from_iter(by_prefix.into_values());
    let judged = task.map(&classes, |class| {
        judge_class(task, compiler, &Vec::from_iter(class.iter().map(|&index| units[index])))
    });
    let mut verdicts = BTreeMap::new();
    for (class, judged) in classes.iter().zip(judged) {
        verdicts.extend(class.iter().zip(judged?));
    }
    Ok(verdicts.into_values().collect())
}

/// A tail starts after the last header. If that header ends in a template or two, and the source only instantiates, the
/// tail takes those along, so that sources with different templates over the same headers can be merged.
fn prefix_pieces(text: &Text) -> usize {
    let templates = |piece: &Piece| {
        let code = code(&piece.text);
        let starts = code.windows(2).filter(|pair| pair[0].is("template"));
        let (definitions, instantiations): (Vec<_>, Vec<_>) = starts.partition(|pair| pair[1].is("<"));
        (definitions.len(), instantiations.len(), code.iter().filter(|token| token.is(";")).count())
    };
    match &text[..] {
        [.., header, own]
            if matches!(templates(own), (0, count @ 1.., all) if count == all)
                && (1..=2).contains(&templates(header).0) =>
        {
            text.len() - 2
        }
        _ => text.len() - 1,
    }
}

/// The units have the same prefix.
fn judge_class(task: &Task, compiler: &Compiler, units: &[&Loaded]) -> Result<Vec<Verdict>> {
    let prefix_pieces = prefix_pieces(&units[0].text);
    let marked = |unit: &&Loaded| {
        let mut text = unit.text.clone();
        let open = prefix_pieces.checked_sub(1).map_or(0, |last| text[last].open_conditionals);
        text.insert(prefix_pieces, Piece::within(open, BOUNDARY.into()));
        text
    };
    let texts = Vec::from_iter(units.iter().map(marked));
    let job = &compiler.job.clone().replacing("-emit-obj", &["-E"]);
    let forking =
        Forking { task, job, kind: "preprocessor", output: Output::Text, estimate: Cost::new(0.3, 150) };
    let outcomes = forking.run(&Vec::from_iter(&texts), &|places| compiler.subject(units, places))?;

    let (mut splitter, mut prefix, mut verdicts) = (Splitter::default(), None, Vec::new());
    for outcome in outcomes {
        let tail = match outcome {
            Ok(written) => splitter.tail(&written)?.ok_or(Cause::Unbalanced.into()),
            Err(reason) => Err(reason),
        };
        verdicts.push(tail.and_then(|tail| {
            let prefix = prefix
                .get_or_insert_with(|| Prefix::judge(splitter.prefix().to_vec()).map(Arc::new))
                .clone()?;
            Ok(Candidate { tail: Tail::judge(without_flags(&tail), &prefix)?, prefix, prefix_pieces })
        }));
    }
    Ok(verdicts)
}

/// Takes the outputs of one class apart. Most of each is the root's, which is unpacked once.
#[derive(Default)]
struct Splitter {
    root: Option<Digest>,
    /// The first output that starts with the root's, how long the root's part is, and where the boundary starts.
    first: Vec<u8>,
    root_length: usize,
    boundary: usize,
}

impl Splitter {
    fn tail(&mut self, written: &Written) -> Result<Option<Vec<u8>>> {
        let mut parts = written.earlier.iter().chain([&written.output]);
        let Some(root) = parts.next() else { return Ok(None) };
        let rest = parts.map(unpack).collect::<Result<Vec<_>>>()?.concat();
        if self.root != Some(root.digest()) {
            self.first = unpack(root)?;
            self.root_length = self.first.len();
            self.first.extend(&rest);
            let Some(boundary) = memmem::find(&self.first, BOUNDARY.as_bytes()) else { return Ok(None) };
            (self.root, self.boundary) = (Some(root.digest()), boundary);
        }
        let from = self.boundary.min(self.root_length);
        let end = [&self.first[from..self.root_length], &rest].concat();
        Ok(end
            .get(self.boundary - from..)
            .and_then(|it| it.strip_prefix(BOUNDARY.as_bytes()))
            .map(<[u8]>::to_vec))
    }

    fn prefix(&self) -> &[u8] {
        &self.first[..=self.boundary]
    }
}

/// A tail is moved to where no included file is open, so its markers may neither enter one nor return from one.
fn without_flags(tail: &[u8]) -> Vec<u8> {
    let (mut text, mut copied) = (Vec::new(), 0);
    for token in tokens(tail) {
        if let Some(Marker { line, file, .. }) = Marker::parse(&token) {
            text.extend([&tail[copied..token.start], format!("# {line} ").as_bytes(), file].concat());
            copied = token.end();
        }
    }
    text.extend(&tail[copied..]);
    text
}
