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

mod device;
mod group;
mod host;
mod member;
mod step;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use engine::{Blob, Cost, Goal, Outputs, Task};
pub use group::Batching;
use member::Member;

use crate::{
    Error, Result, Unit,
    pass::Input,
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
        Goal {
            label: subject(&members),
            units: members.len(),
            estimate: estimate(&members).seconds * passes as f64,
            work: self,
        }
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
                let compiled = fresh.insert(self.compile_together(task, passes, members));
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

    fn compile_together(&self, task: &Task, passes: &Passes, members: &[&Member]) -> Compiled {
        if members.len() < 2 {
            return self.compile_alone(task, members);
        }
        let mut compiled = Compiled::empty();
        match self.share(task, passes, members, &mut compiled) {
            Ok(shares) => {
                let refused = members
                    .iter()
                    .zip(&shares)
                    .filter_map(|(member, share)| Some((*member, share.as_ref().err()?)));
                compiled
                    .notes
                    .extend(refused.clone().map(|(member, reason)| alone_note(&member.unit, reason)));
                let mut alone = self.compile_alone(task, &Vec::from_iter(refused.map(|(member, _)| member)));
                let mut objects = std::mem::take(&mut alone.objects).into_iter();
                compiled.objects = shares
                    .into_iter()
                    .filter_map(|share| share.ok().map(Ok).or_else(|| objects.next()))
                    .collect();
                compiled.absorb(alone);
                compiled
            }
            Err(error) if error.is_command_failure() => self.recover(task, passes, members, &error),
            Err(error) => Compiled::failed(error, members.len()),
        }
    }

    fn share(
        &self,
        task: &Task,
        passes: &Passes,
        members: &[&Member],
        compiled: &mut Compiled,
    ) -> Result<Vec<Share<Blob>>> {
        let input = input(members);
        let (hosts, modules) = task.join(
            || host::compile(task, passes, &input, members),
            || task.map(&passes.devices, |device| device::front_end(task, device, &input)),
        );
        let (hosts, host_log) = hosts?;
        let modules = modules.into_iter().collect::<Result<Vec<_>>>()?;
        compiled.warnings.extend(
            modules.iter().filter(|module| !module.cached).map(|module| module.log.clone()).chain([host_log]),
        );

        let accepted = members
            .iter()
            .zip(&hosts)
            .filter_map(|(member, host)| Some((&*member.unit.name, &*host.as_ref().ok()?.kernels)));
        let accepted: Vec<_> = accepted.collect();
        let back_ends = task.map(&Vec::from_iter(passes.devices.iter().zip(&modules)), |(device, module)| {
            device::BackEnd { task, device, subject: &input.subject, exact: self.exact }
                .compile(module, &accepted)
        });
        let mut code_objects = Vec::new();
        for back_end in back_ends {
            let back_end = back_end?;
            compiled.warnings.push(back_end.warnings);
            compiled.notes.extend(back_end.notes);
            code_objects.push(back_end.code_objects.into_iter());
        }
        let assemble = |host: Share<host::Object>| {
            let parts = host.and_then(|host| {
                let own: Vec<_> = code_objects.iter_mut().filter_map(Iterator::next).collect();
                Ok((host.blob, own.into_iter().collect::<Share<Vec<_>>>()?))
            });
            match parts {
                Ok((host, code_objects)) => {
                    Ok(Ok(task.spill(&passes.assemble(Some(&host), &code_objects)?)?))
                }
                Err(reason) => Ok(Err(reason)),
            }
        };
        hosts.into_iter().map(assemble).collect()
    }

    /// Finds the units at fault, which fail alone with the compiler's own message, and builds the others.
    fn recover(&self, task: &Task, passes: &Passes, members: &[&Member], error: &Error) -> Compiled {
        let log = match error {
            Error::Engine(engine::Error::Failed { log, .. }) => errors_only(log),
            _ => String::new(),
        };
        let mut is_suspect: Vec<_> = members.iter().map(|member| member.is_named_in(&log, task)).collect();
        let has_suspects = is_suspect.contains(&true);
        if !has_suspects {
            // Most likely a header is broken, and then halving would only find that every unit fails.
            if let (false, Err(error)) = (log.is_empty(), self.compile_unit_headers(task, passes, members[0]))
            {
                let first = self.compile_alone(task, &members[..1]).objects.pop().and_then(Result::err);
                return Compiled::failed(first.unwrap_or(error), members.len());
            }
            is_suspect[..members.len() / 2].fill(true);
        }
        let part = |suspect| {
            Vec::from_iter(
                members.iter().zip(&is_suspect).filter(|(_, is)| **is == suspect).map(|(member, _)| *member),
            )
        };
        let (mut first, mut second) = task.join(
            || {
                if has_suspects {
                    self.compile_alone(task, &part(true))
                } else {
                    self.compile_together(task, passes, &part(true))
                }
            },
            || self.compile_together(task, passes, &part(false)),
        );
        let mut compiled = Compiled::empty();
        compiled.notes = match has_suspects {
            true => part(true)
                .iter()
                .map(|member| alone_note(&member.unit, "its batch did not compile with it"))
                .collect(),
            false => {
                vec![(subject(members), "the batch failed or ran out of memory, and was halved".to_owned())]
            }
        };
        let [mut from_first, mut from_second] =
            [&mut first, &mut second].map(|part| std::mem::take(&mut part.objects).into_iter());
        compiled.objects = is_suspect
            .iter()
            .filter_map(|&is| if is { from_first.next() } else { from_second.next() })
            .collect();
        compiled.absorb(first);
        compiled.absorb(second);
        compiled
    }

    /// Compiles only the headers that every unit of the batch has.
    fn compile_unit_headers(&self, task: &Task, passes: &Passes, member: &Member) -> Result<()> {
        let input =
            source_input(format!("the headers of {}", member.unit.name), text::headers(member), &[member]);
        passes.compile(task, &input).map(drop)
    }

    fn compile_alone(&self, task: &Task, members: &[&Member]) -> Compiled {
        let mut compiled = Compiled::empty();
        for object in task.map(members, |member| self.setup.compile_alone(task, &member.input(task)?)) {
            compiled
                .warnings
                .extend(object.iter().filter(|object| !object.cached).map(|object| object.log.clone()));
            compiled.objects.push(object.and_then(|object| Ok(task.spill(&object.blob)?)));
        }
        compiled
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

/// The errors of a compiler's log with their notes, without the warnings between them.
fn errors_only(log: &str) -> String {
    let mut in_error = false;
    let is_kept = |line: &&str| {
        in_error = line.contains("error: ") || (in_error && !line.contains("warning: "));
        in_error
    };
    log.split_inclusive('\n').filter(is_kept).collect()
}
