//! Turns modules of device IR into a code object.
//!
//! The modules have placeholders for names, so the cache gives a kernel the object of any other with the same IR,
//! whichever source or library that was in.

use amdgpu::prefetch::has_markers;
use engine::{Action, Blob, Outputs, Task};
use serde::de::DeserializeOwned;

use super::{short_jobs, step};
use crate::{
    Result,
    ir::{Request, names::Names, pieces::Piece},
    job::Job,
    pass::{OUTPUT, subject},
    passes::Device,
    prefetch,
};

#[derive(Clone, Copy)]
pub(super) struct BackEnd<'a> {
    pub task: &'a Task<'a>,
    pub device: &'a Device,
}

/// What becomes one relocatable object: a kernel, or a whole unit.
#[derive(Clone)]
pub(super) struct Part {
    pub module: Blob,
    pub names: Blob,
    pub is_optimised: bool,
}

/// All the parts of a unit, and what its own optimiser said.
pub(super) struct Unlinked {
    pub parts: Vec<Part>,
    pub log: String,
}

impl Part {
    /// `files` are the outputs of the step that wrote `piece`.
    pub fn of(piece: &Piece, files: &Outputs, is_optimised: bool) -> Result<Self> {
        let (module, names) = (files.file(&piece.module)?.clone(), files.file(&piece.names)?.clone());
        Ok(Self { module, names, is_optimised })
    }
}

/// The history and `--explain` know a step by its label, so each part of a whole needs its own.
pub(super) fn numbered<'t, T>(whole: &str, parts: &'t [T]) -> Vec<(String, &'t T)> {
    let label = |number| if parts.len() == 1 { whole.to_owned() } else { format!("{whole}, part {number}") };
    (1_usize..).map(label).zip(parts).collect()
}

impl BackEnd<'_> {
    /// Lets the small parts of these units share processes.
    pub fn run_ahead(self, units: &[(&str, &[Part])]) -> Result<()> {
        // Patching prefetches takes other steps.
        for is_optimised in [true, false].into_iter().filter(|_| !self.device.prefetch) {
            let job = self.job(is_optimised);
            let parts = units.iter().flat_map(|(name, parts)| numbered(name, parts));
            let parts = parts.filter(|(_, part)| part.is_optimised == is_optimised);
            short_jobs::run_ahead(self.task, parts.map(|(name, part)| self.action(&job, &name, part)))?;
        }
        Ok(())
    }

    /// Returns what the tools said too.
    pub fn code_object(self, name: &str, unit: &Unlinked) -> Result<(Blob, String)> {
        let objects =
            self.task.map(&numbered(name, &unit.parts), |(name, part)| self.relocatable(name, part));
        let (mut objects, log): (Vec<_>, String) = objects.into_iter().collect::<Result<_>>()?;
        if objects.len() > 1 {
            amdgpu::edit::merge_metadata(&mut objects)?;
        }
        let linked = self.device.link(self.task, name, objects.into_iter().map(Blob::new).collect())?;
        Ok((linked.file(OUTPUT)?.clone(), [&*unit.log, &log, &linked.log].concat()))
    }

    /// Under its real names, with what the compiler said.
    pub fn relocatable(self, name: &str, part: &Part) -> Result<(Vec<u8>, String)> {
        let job = self.job(part.is_optimised);
        let action = |job: &Job| self.action(job, name, part);
        let compiled = if self.device.prefetch && has_markers(&self.task.fetch(&part.module)?.bytes()?) {
            prefetch::run(self.task, &job, action)?
        } else {
            self.task.run(&action(&job))?
        };
        let names: Names = serde_json::from_slice(&part.names.bytes()?)?;
        let restore = |text: &str| Some(names.restore(text)).filter(|restored| restored != text);
        Ok((amdgpu::edit::rename(&compiled.file(OUTPUT)?.bytes()?, restore)?, names.restore(&compiled.log)))
    }

    pub fn job(self, is_optimised: bool) -> Job {
        let job = self.device.compile.clone();
        if is_optimised { job.with(["-disable-llvm-passes"]) } else { job.with(step::SHORT_NAMES) }
    }

    fn action(self, job: &Job, name: &str, part: &Part) -> Action {
        let kind = if part.is_optimised { "back end" } else { "optimiser and back end" };
        self.on_module(job, kind, name, &part.module)
    }

    pub fn on_module(self, job: &Job, kind: &'static str, name: &str, module: &Blob) -> Action {
        step::from_ir(job, kind, self.label(name), module, step::estimate(module, 1.5))
    }

    pub fn split<Reply: DeserializeOwned>(
        self,
        what: &str,
        name: &str,
        module: &Blob,
        request: &Request,
    ) -> Result<(Reply, Outputs)> {
        step::split(self.task, &self.label(&format!("{what} of {name}")), module, request)
    }

    pub fn label(self, name: &str) -> String {
        subject(name, Some(&self.device.target))
    }
}
