//! Compiles many units in one translation unit, and gives each the object that it would have had alone.
//!
//! ```text
//!               +- host front end --- split by unit ------------------------ back end ---+
//! one source ---+                          | each unit's kernels                         +-- an object for each unit
//!               +- device front end --- drop twins --- optimise --- split --- back end --+
//!                  (for each target)
//! ```
//!
//! Sharing is only ever an optimisation. Whatever a batch cannot vouch for, it leaves to a compile alone.

mod back_end;
mod device;
mod group;
mod host;
mod member;
mod optimiser;
mod reuse;
mod short_jobs;
mod step;
mod stubs;
mod text;
mod together;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use device::compile_apart;
use engine::{Blob, Cost, Goal, Outputs, Task};
pub use group::{Batching, plan};
use member::Member;
use together::Together;

use crate::{
    Error, Result, Unit,
    pass::{Input, OUTPUT},
    passes::Passes,
    pipeline::{Pipeline, Setup},
};

/// Part of every name that a batch changes, by which the IR shows where such a name got to.
pub(crate) const RENAME_MARK: &str = "_wavekiln_";

pub struct Batch {
    setup: Arc<Setup>,
    members: Vec<Member>,
    exact: bool,
}

pub struct Compiled {
    /// In the order of [`Batch::units`].
    pub objects: Vec<Result<Blob>>,
    /// What the compilers that ran in this build printed.
    pub warnings: Vec<String>,
    /// Explanations, with the units that they are about.
    notes: Vec<(String, String)>,
}

/// For one unit of a batch: what it got, or why it has to be compiled alone.
type Share<T> = std::result::Result<T, String>;

const NOTES: &str = "notes";

impl Batch {
    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.members.iter().map(|member| &member.unit)
    }

    pub fn into_goal(self) -> Goal<Self> {
        let members = Vec::from_iter(&self.members);
        let passes = match &self.setup.pipeline {
            Pipeline::Passes(passes) => 2 * passes.devices.len() + 1,
            Pipeline::Chain(..) => 3,
        };
        let estimate = estimate(&members).seconds * passes as f64;
        Goal { label: subject(&members), units: members.len(), estimate, work: self }
    }

    pub fn compile(&self, task: &Task) -> Compiled {
        let members = Vec::from_iter(&self.members);
        let compiled = match (&self.setup.pipeline, members.len()) {
            (Pipeline::Passes(passes), 2..) => self.compile_once(task, passes, &members),
            _ => self.compile_alone(task, &members),
        };
        compiled.notes.iter().for_each(|(subject, note)| task.engine().explain(subject, note));
        compiled
    }

    /// Compiles one unit by itself, whatever the batch would do.
    pub fn compile_unit_alone(&self, task: &Task, index: usize) -> Result<Blob> {
        Ok(self.setup.compile_alone(task, &self.members[index].input(task)?)?.blob)
    }

    /// Remembers the whole outcome, detours included, unless some unit failed.
    fn compile_once(&self, task: &Task, passes: &Passes, members: &[&Member]) -> Compiled {
        let mut fresh = None;
        let mut remembered = || {
            let key = passes.key(task, "batch", &input(members))?.with("exact", self.exact);
            let key = key.with_all("the unit", members.iter().map(|member| &member.unit.name));
            let outputs = task.memo(None, &key, |task| {
                let compiled = fresh.insert(Together { batch: self, task, passes }.compile(members));
                let objects = compiled
                    .objects
                    .iter()
                    .enumerate()
                    .map(|(index, object)| Some((index.to_string(), object.as_ref().ok()?.clone())));
                let mut files: BTreeMap<_, _> = objects.collect::<Option<_>>().ok_or(Error::WithBatch)?;
                files.insert(NOTES.to_owned(), Blob::new(serde_json::to_vec(&compiled.notes)?));
                Ok::<_, Error>(Outputs::from_files(files))
            })?;
            let objects =
                (0..members.len()).map(|index| Ok(outputs.file(&index.to_string())?.clone())).collect();
            Ok(Compiled {
                objects,
                warnings: Vec::new(),
                notes: serde_json::from_slice(&outputs.file(NOTES)?.bytes()?)?,
            })
        };
        match (remembered(), fresh) {
            (Ok(compiled), fresh) => {
                Compiled { warnings: fresh.map_or(Vec::new(), |fresh| fresh.warnings), ..compiled }
            }
            (Err(Error::WithBatch), Some(fresh)) => fresh,
            (Err(error), _) => Compiled::failed(error, members.len()),
        }
    }

    fn compile_alone(&self, task: &Task, members: &[&Member]) -> Compiled {
        let mut compiled = Compiled::empty();
        for outputs in task.map(members, |member| self.object_alone(task, &member.input(task)?)) {
            compiled
                .warnings
                .extend(outputs.iter().filter(|outputs| !outputs.cached).map(|outputs| outputs.log.clone()));
            compiled.objects.push(outputs.and_then(|outputs| Ok(outputs.file(OUTPUT)?.clone())));
        }
        compiled
    }

    /// The whole object is remembered too, or a build with nothing to do would bundle and compress it again.
    fn object_alone(&self, task: &Task, input: &Input) -> Result<Outputs> {
        let compile = |task: &Task| {
            let object = self.setup.compile_alone(task, input)?;
            let log = if object.cached { String::new() } else { object.log };
            Ok(Outputs { log, ..Outputs::from_files([(OUTPUT, task.spill(&object.blob)?)]) })
        };
        match &self.setup.pipeline {
            Pipeline::Passes(passes) => {
                task.memo(None, &passes.key(task, "object", input)?.private(), compile)
            }
            Pipeline::Chain(_) => compile(task),
        }
    }
}

impl Compiled {
    fn empty() -> Self {
        Self { objects: Vec::new(), warnings: Vec::new(), notes: Vec::new() }
    }

    fn failed(error: Error, count: usize) -> Self {
        let others = std::iter::repeat_with(|| Error::WithBatch);
        Self { objects: [error].into_iter().chain(others).take(count).map(Err).collect(), ..Self::empty() }
    }

    fn absorb(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.notes.extend(other.notes);
    }
}

/// A step of the batch's own making failed. A compile alone then works, or fails with a message that the user can act on.
fn unless_it_fails<T>(result: Result<T>) -> Result<Share<T>> {
    match result {
        Err(error) if error.is_command_failure() => {
            Ok(Err(error.to_string().lines().take(2).collect::<Vec<_>>().join(": ")))
        }
        other => other.map(Ok),
    }
}

fn alone_note(unit: &Unit, reason: &str) -> (String, String) {
    (unit.name.clone(), format!("compiled alone, because {reason}"))
}

fn subject(members: &[&Member]) -> String {
    match members {
        [only] => only.unit.name.clone(),
        _ => format!("{} and {} more", members[0].unit.name, members.len() - 1),
    }
}

/// Of one front end, for headers as large as CK's.
fn estimate(members: &[&Member]) -> Cost {
    let weight: u64 = members.iter().map(|member| member.weight()).sum();
    Cost::new(6.0 + 0.17 * weight as f64, 600 + 8 * weight)
}

fn input(members: &[&Member]) -> Input {
    source_input(subject(members), text::batch(members), members)
}

fn source_input(subject: String, text: String, members: &[&Member]) -> Input {
    const NAME: &str = "wavekiln-batch.cpp";
    let headers = members[0].unit.flags.generated_headers.clone();
    let files = headers.into_iter().chain([(NAME.to_owned(), Blob::new(text))]).collect();
    Input { subject, path: NAME.to_owned(), files, cuid: "batch".to_owned(), estimate: estimate(members) }
}
