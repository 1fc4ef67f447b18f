//! Keeps an edit to a few units of a batch from compiling the device code of all.
//!
//! A unit's code object does not depend on its company, so each is also cached by its own text. Where most are found,
//! only the rest get a device pass. The host pass is always the whole batch's, and tells whether what was found still
//! fits. On any doubt the whole batch is compiled. One case goes unseen: a kernel that a found unit instantiates in dead
//! code, once no other unit launches it, is left out here and kept by a clean build.

use std::collections::HashMap;

use engine::{Blob, Digest, Key, Outputs, Task};

use super::{
    Share,
    back_end::BackEnd,
    device::{self, Findings, Module, Outcome},
    input,
    member::Member,
    source_input, subject, text,
};
use crate::{
    Result,
    pass::{OUTPUT, Pass},
    passes::Device,
};

/// One target's work on a batch, after the part that needs nothing from the host pass.
#[derive(Clone)]
pub(super) struct Begun<'a> {
    back_end: BackEnd<'a>,
    members: &'a [&'a Member],
    exact: bool,
    keys: Vec<Key>,
    /// For each member, the code object from the cache, with the digest of its kernels' names as the log.
    found: Vec<Option<Outputs>>,
    /// Of the other members, if there are any.
    front_end: Option<Outputs>,
}

fn names_digest(kernels: &[String]) -> String {
    Digest::of(kernels.join("\n")).to_string()
}

impl<'a> Begun<'a> {
    pub fn new(
        task: &'a Task<'a>,
        device: &'a Device,
        members: &'a [&'a Member],
        exact: bool,
    ) -> Result<Self> {
        let empty = source_input(String::new(), String::new(), members);
        let key = Key::new("unit's code object")
            .private()
            .with("wavekiln", crate::own_code(task)?)
            .with(
                "the pass",
                task.key(&Pass { input: &empty, job: &device.compile, target: None }.action())?.digest(),
            )
            .with("the link", device.link_key(task)?)
            .with("exact", exact);
        let key = |member: &&Member| key.clone().with("the source", Digest::of(text::batch(&[member])));
        let keys = Vec::from_iter(members.iter().map(key));
        let found = look_up(task, &keys)?;
        Self { back_end: BackEnd { task, device }, members, exact, keys, found, front_end: None }
            .with_front_end()
    }

    fn with_front_end(self) -> Result<Self> {
        let (BackEnd { task, device }, missing) = (self.back_end, self.missing(self.members));
        let front_end = (!missing.is_empty()).then(|| device::front_end(task, device, &input(&missing)));
        Ok(Self { front_end: front_end.transpose()?, ..self })
    }

    /// Of something for each member, what is for those that were not found.
    fn missing<T: Clone>(&self, each: &[T]) -> Vec<T> {
        each.iter().zip(&self.found).filter(|(_, found)| found.is_none()).map(|(it, _)| it.clone()).collect()
    }

    /// `kernels` are those that each member's host code registers. Returns a code object for each member.
    pub fn finish(&self, kernels: &[Share<&[String]>]) -> Result<Outcome> {
        let is_whole = self.found.iter().all(Option::is_none);
        if is_whole || self.found_ones_fit(kernels) {
            let outcome = self.compile_missing(kernels)?;
            let Findings { has_strays, shows_order, .. } = outcome.findings;
            let may_show_company = has_strays || (shows_order && self.shares_kernels(kernels));
            let stands_alone = !may_show_company && outcome.code_objects.iter().all(Result::is_ok);
            if stands_alone {
                self.keep(&outcome.code_objects, kernels)?;
            }
            if stands_alone || is_whole {
                return Ok(outcome);
            }
        }
        Self { found: vec![None; self.members.len()], ..self.clone() }.with_front_end()?.finish(kernels)
    }

    fn found_ones_fit(&self, kernels: &[Share<&[String]>]) -> bool {
        kernels.iter().zip(&self.found).all(|(own, found)| {
            own.as_ref().is_ok_and(|own| found.as_ref().is_none_or(|found| found.log == names_digest(own)))
        })
    }

    /// A kernel that two members have lies where the first of them put it in the module.
    fn shares_kernels(&self, kernels: &[Share<&[String]>]) -> bool {
        let mut users = HashMap::<&String, usize>::new();
        kernels.iter().flatten().copied().flatten().for_each(|kernel| *users.entry(kernel).or_default() += 1);
        self.missing(kernels).into_iter().flatten().flatten().any(|kernel| users[kernel] > 1)
    }

    fn compile_missing(&self, kernels: &[Share<&[String]>]) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if let Some(front_end) = &self.front_end {
            let members = self.missing(self.members);
            let accepted = members.iter().zip(self.missing(kernels));
            let accepted = accepted.filter_map(|(member, kernels)| Some((&*member.unit.name, kernels.ok()?)));
            let (subject, module) = (&subject(&members), front_end.file(OUTPUT)?);
            outcome = Module { back_end: self.back_end, subject, module, exact: self.exact }
                .compile(&Vec::from_iter(accepted))?;
            outcome.warnings.insert_str(0, if front_end.cached { "" } else { &front_end.log });
        }
        let mut compiled = std::mem::take(&mut outcome.code_objects).into_iter();
        for (found, kernels) in self.found.iter().zip(kernels) {
            outcome.code_objects.extend(match (found, kernels) {
                (_, Err(reason)) => Some(Err(reason.clone())),
                (Some(found), _) => Some(Ok(found.file(OUTPUT)?.clone())),
                (None, _) => compiled.next(),
            });
        }
        Ok(outcome)
    }

    fn keep(&self, code_objects: &[Share<Blob>], kernels: &[Share<&[String]>]) -> Result<()> {
        let all = self.keys.iter().zip(code_objects.iter().flatten()).zip(kernels.iter().flatten());
        for ((key, code_object), kernels) in self.missing(&Vec::from_iter(all)) {
            let files = Outputs::from_files([(OUTPUT, code_object.clone())]);
            self.back_end.task.cache_also(key, &Outputs { log: names_digest(kernels), ..files })?;
        }
        Ok(())
    }
}

/// Nothing, unless at least half are found: the others lose the company that makes their optimiser cheap.
fn look_up(task: &Task, keys: &[Key]) -> Result<Vec<Option<Outputs>>> {
    let (mut found, mut missing) = (Vec::new(), 0);
    for key in keys {
        let outputs = task.cached(key)?;
        missing += usize::from(outputs.is_none());
        if 2 * missing > keys.len() {
            return Ok(vec![None; keys.len()]);
        }
        found.push(outputs);
    }
    Ok(found)
}
