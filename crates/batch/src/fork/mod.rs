//! The forked way: one compiler reads what several texts have in common, and a copy of it reads the rest of each.
//!
//! This is exact. A child's state is that of a compiler that has read the start of its own text and nothing else, since
//! the [`tree`] hides the other branches from it and nothing is saved or loaded. What the compiler fixed before the fork
//! is the same for every unit, and [`identity`] then makes it the unit's own.

pub mod identity;
pub mod short_jobs;
mod tree;

use std::collections::BTreeMap;

use engine::{Action, Blob, Cost, Outputs, Task};
use toolchain::{Error, Result, job::Job, pass::PLACEHOLDER};
use tree::{Tree, added_size};

use crate::{
    text::pieces::Text,
    way::{Cause, Reason},
};

const LIBRARY: &str = "wk-fork.so";
/// These names are those of `preload/fork.rs`.
const ROOT: &str = "wk-fork";
const OUT: &str = "out/";
const OUTPUT_ENDING: &str = ".out";

/// Each child skips the others' branches, which takes about 0.1 s at this size.
const LARGEST_TREE: usize = 24 << 20;
/// Texts below this size compile so quickly that a second process would not end the build sooner.
const SMALL_TEXT: usize = 1 << 20;

/// A text has been flattened with its real search path. A look-up that is left would get a wrong answer, so it fails.
const PREAMBLE: &str = r#"#pragma clang diagnostic ignored "-Wgnu-line-marker"
#pragma clang diagnostic error "-Wpragma-once-outside-header"
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Weverything"
#define __has_include(...) @
#define __has_include_next(...) @
#pragma clang diagnostic pop
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Object,
    /// Text, which comes back packed.
    Text,
    /// Packed too, and only for other actions to read.
    Ir,
}

/// A compiler job that is to run on several texts.
#[derive(Clone, Copy)]
pub struct Forking<'a> {
    pub task: &'a Task<'a>,
    pub job: &'a Job,
    pub kind: &'static str,
    pub output: Output,
    /// Of the compiler on one text.
    pub estimate: Cost,
}

/// What a compiler made of one text, or why it made nothing.
pub type Outcome = std::result::Result<Written, Reason>;

pub struct Written {
    /// What the processes before the leaf wrote, from the root on. Only a preprocessor writes as it goes.
    pub earlier: Vec<Blob>,
    pub output: Blob,
    pub log: String,
}

/// Which texts share a process, by their places in the list. `processes` may run side by side.
pub fn groups(texts: &[&Text], processes: usize) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..texts.len());
    let identities = |index: usize| texts[index].iter().map(|piece| piece.identity);
    order.sort_by(|&a, &b| identities(a).cmp(identities(b)));
    let is_small = texts.len() < 16 && texts.iter().all(|text| added_size(text, None) < SMALL_TEXT);
    let most = if is_small { texts.len() } else { texts.len().div_ceil(processes) };

    let (mut groups, mut size) = (Vec::<Vec<usize>>::new(), 0);
    for index in order {
        size += added_size(texts[index], groups.last().and_then(|group| Some(texts[*group.last()?])));
        match groups.last_mut() {
            Some(group) if group.len() < most && size <= LARGEST_TREE => group.push(index),
            _ => {
                groups.push(vec![index]);
                size = added_size(texts[index], None);
            }
        }
    }
    groups
}

impl Forking<'_> {
    /// `subject` names some of the texts by their places. Those whose process is killed run again by themselves.
    pub fn run(self, texts: &[&Text], subject: &(dyn Fn(&[usize]) -> String + Sync)) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::from_iter(texts.iter().map(|_| None));
        if texts.len() > 1 {
            let tree = Tree::new(PREAMBLE, texts);
            let action = self.action(subject(&Vec::from_iter(0..texts.len())), tree.text, "-");
            if let Some(outputs) = run_tree(self.task, action, tree.files, texts.len())? {
                for (outcome, leaf) in outcomes.iter_mut().zip(&tree.leaves) {
                    *outcome = read_leaf(&outputs, &leaf.node)?;
                    if let Some(Ok(Written { log, .. })) = outcome {
                        for (shown, own) in &leaf.includers {
                            *log = log.replace(shown, own);
                        }
                    }
                }
            }
        }
        let lost = Vec::from_iter((0..texts.len()).filter(|&index| outcomes[index].is_none()));
        let again = self.task.map(&lost, |&index| self.run_one(texts[index], subject(&[index])));
        for (&index, outcome) in lost.iter().zip(again) {
            outcomes[index] = Some(outcome?);
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    pub fn run_one(self, text: &Text, subject: String) -> Result<Outcome> {
        let output = format!("{OUT}{ROOT}{OUTPUT_ENDING}");
        let action = self.action(subject, Tree::new(PREAMBLE, &[text]).text, &output);
        Ok(match unless_it_fails(self.task.execute(&action).map_err(Error::from))? {
            Ok(ran) => Ok(Written { earlier: Vec::new(), output: ran.file(&output)?.clone(), log: ran.log }),
            Err(reason) => Err(reason),
        })
    }

    fn action(self, subject: String, text: Vec<u8>, output: &str) -> Action {
        let job = identity::anonymous(self.job).writing(output);
        let mut action = job.action(self.kind, subject, self.estimate);
        action.inputs.insert(identity::FILE_NAME.to_owned(), Blob::new(text));
        if self.job.has(PLACEHOLDER) {
            action.inputs.insert(PLACEHOLDER.to_owned(), Blob::new("placeholder"));
        }
        Action {
            outputs: vec![OUT.to_owned()],
            packed: (self.output != Output::Object).then_some(OUTPUT_ENDING),
            intermediate: (self.output == Output::Ir).then_some(OUTPUT_ENDING),
            ..action
        }
    }
}

/// `None` if the whole process failed, as when the library cannot be loaded.
fn run_tree(
    task: &Task,
    mut action: Action,
    files: BTreeMap<String, Blob>,
    leaves: usize,
) -> Result<Option<Outputs>> {
    // A child that frees the syntax tree has to copy its parent's pages first, and gives no memory back.
    action.args.retain(|arg| arg != "-clear-ast-before-backend");
    action.inputs.extend(files);
    action
        .inputs
        .insert(LIBRARY.to_owned(), Blob::new(*include_bytes!(concat!(env!("OUT_DIR"), "/fork.so"))));
    action.estimate.seconds *= leaves as f64;
    let action = Action { outputs: vec![OUT.to_owned()], preload: Some(LIBRARY), ..action };
    match unless_it_fails(task.execute(&action).map_err(Error::from))? {
        Ok(outputs) => Ok(Some(outputs)),
        Err(reason) => {
            task.engine().warn(&format!(
                "the compiler could not be forked, so each source reads its own headers: {reason}"
            ));
            Ok(None)
        }
    }
}

/// `None` if the leaf did not run to its end, through no fault of its text.
fn read_leaf(outputs: &Outputs, leaf: &str) -> Result<Option<Outcome>> {
    let file = |node: &str, ending: &str| outputs.files.get(&format!("{OUT}{node}{ending}"));
    let ancestors = leaf.match_indices('.').map(|(dot, _)| &leaf[..dot]);
    let (mut written, mut log) = (Vec::new(), String::new());
    for node in ancestors.chain([leaf]) {
        let (Some(output), Some(messages)) = (file(node, OUTPUT_ENDING), file(node, ".log")) else {
            return Ok(None);
        };
        written.push(output.clone());
        log += &messages.text()?;
        if file(node, ".failed").is_some() {
            return Ok((!log.contains(engine::DISK_IS_FULL)).then(|| Err(Reason::failure(&log))));
        }
    }
    let output = written.pop().filter(|_| file(leaf, ".ok").is_some());
    Ok(output.map(|output| Ok(Written { earlier: written, output, log })))
}

/// A step of wavekiln's own making failed. A slower way then works, or fails with a message that the user can act on.
pub fn unless_it_fails<T>(result: Result<T>) -> Result<std::result::Result<T, Reason>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) if !error.is_command_failure() => Err(error),
        Err(Error::Engine(engine::Error::Failed { status, log, .. })) if status.code().is_some() => {
            Ok(Err(Reason::failure(&log)))
        }
        Err(Error::Engine(_)) => Ok(Err(Cause::Killed.into())),
        Err(error) => Ok(Err(Reason::from(Cause::SharedCompileFailed).about(error.to_string()))),
    }
}

pub fn unpack(packed: &Blob) -> Result<Vec<u8>> {
    Ok(zstd::decode_all(packed.reader()?)?)
}
