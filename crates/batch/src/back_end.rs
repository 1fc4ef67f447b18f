//! Optimises a unit's module and generates its code, with the rest of the compiler's own job.
//!
//! What LLVM makes of a helper depends on all of its callers, so each unit's module is optimised by itself. The action
//! is cached by that module, which has no real names, so twins and unchanged kernels are compiled once.

use amdgpu::prefetch::has_markers;
use engine::{Action, Blob, Cost, Task};
use toolchain::{
    Result,
    job::Job,
    pass::{DEFINE_OPTIONS, OUTPUT},
    prefetch,
};

use crate::{
    fork::{short_jobs, unless_it_fails},
    ir::{self, Names, Request, SharedModule, UnitModule},
    unit_pass::Compiler,
};

const MODULE: &str = "module.ll";
/// For a job that optimises. Clang always names the values that it makes from IR, and names grow with each inlining.
/// Some still come out longer, so a job that reads optimised IR would refuse it under this limit.
const SHORT_NAMES: [&str; 2] = ["-mllvm", "-non-global-value-max-name-size=20"];

#[derive(Clone, Copy)]
pub struct BackEnd<'a> {
    pub task: &'a Task<'a>,
    pub compiler: &'a Compiler,
}

impl BackEnd<'_> {
    /// The relocatable object under its real names, with what the compiler said.
    pub fn object(self, name: &str, module: &UnitModule) -> Result<(Vec<u8>, String)> {
        let job = self.job(module.is_optimised);
        let action = |job: &Job| self.action(job, kind(module), name, &module.text);
        let compiled =
            if self.compiler.patches_prefetches && has_markers(&self.task.fetch(&module.text)?.bytes()?) {
                prefetch::run(self.task, &job, action)?
            } else {
                self.task.run(&action(&job))?
            };
        let texts = module.names.iter().map(Blob::text).collect::<engine::Result<Vec<_>>>()?;
        let names = Vec::from_iter(texts.iter().map(|text| Names::parse(text)));
        let restore = |text: &str| names.iter().fold(text.to_owned(), |text, names| names.restore(&text));
        let object = amdgpu::edit::rename(&compiled.file(OUTPUT)?.bytes()?, |name| {
            Some(restore(name)).filter(|restored| restored != name)
        })?;
        Ok((object, restore(&compiled.log)))
    }

    /// Runs the short jobs among these in few processes, and files each result where [`Self::object`] will find it.
    pub fn run_short_jobs(self, modules: &[(&str, &UnitModule)]) -> Result<()> {
        if self.compiler.patches_prefetches {
            return Ok(());
        }
        for is_optimised in [false, true] {
            let job = self.job(is_optimised);
            let modules = modules.iter().filter(|(_, module)| module.is_optimised == is_optimised);
            let actions = modules.map(|(name, module)| self.action(&job, kind(module), name, &module.text));
            short_jobs::run_ahead(self.task, MODULE, actions)?;
        }
        Ok(())
    }

    /// For `--share-optimiser`: optimises the members together, and returns each one's part of the result by the text
    /// of its own module. If that fails there are none, and each unit keeps its own optimiser.
    pub fn optimise_together(self, name: &str, shared: &SharedModule) -> Result<Vec<(Blob, UnitModule)>> {
        let action = self.action(&ir::printing(&self.job(false)), "shared optimiser", name, &shared.text);
        let action = Action { packed: Some(OUTPUT), intermediate: Some(OUTPUT), ..action };
        let request = Request::Optimised(shared.members.iter().map(|member| member.roots.clone()).collect());
        let attempt = || {
            ir::cut(
                self.task,
                &format!("optimised {}", action.subject),
                self.task.run(&action)?.file(OUTPUT)?,
                &request,
            )
        };
        let units = unless_it_fails(attempt())?.unwrap_or_default().units;
        let parts = shared.members.iter().zip(units).filter_map(|(member, part)| {
            let mut part = part.ok()?;
            part.names.push(member.names.clone());
            Some((member.own.clone(), part))
        });
        Ok(parts.collect())
    }

    fn job(self, is_optimised: bool) -> Job {
        // Without the options that only the front end reads, these steps stay cached when just a define changes.
        let job =
            self.compiler.job.clone().without_options(&ir::LIBRARY_OPTIONS).without_options(&DEFINE_OPTIONS);
        if is_optimised { job.with(["-disable-llvm-passes"]) } else { job.with(SHORT_NAMES) }
    }

    fn action(self, job: &Job, kind: &'static str, name: &str, module: &Blob) -> Action {
        let size = module.digest().size;
        let estimate = Cost { seconds: 0.03 + 0.3 * size as f64 / 1e6, memory: (150 << 20) + 20 * size };
        let job = job.clone().reading("ir", MODULE).writing(OUTPUT);
        let mut action = job.action(kind, self.compiler.subject_of(name), estimate);
        action.inputs.insert(MODULE.to_owned(), module.clone());
        Action { allocates_much: true, ..action }
    }
}

fn kind(module: &UnitModule) -> &'static str {
    if module.is_optimised { "back end" } else { "optimiser and back end" }
}
