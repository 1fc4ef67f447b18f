//! The device side of a batch, for one target.
//!
//! The optimiser is the costly step, and most of its work is on helpers that all kernels have. So it runs once for
//! each family of kernels, on one of each set of twins. Kernels can affect each other that way, so its result is used
//! only if the family's samples, optimised alone, give the same IR and machine code, and only for kernels that call nothing.
//! Any other unit is optimised by itself. The back end runs on modules without names, so the cache gives each twin the
//! first one's object.

use std::collections::HashMap;

use amdgpu::{
    CodeObject,
    prefetch::{has_markers, sites},
};
use engine::{Action, Blob, Outputs, Task};

use super::{Share, short_jobs, step, unless_it_fails};
use crate::{
    Error, Result,
    ir::{
        Request,
        device::{Optimised, Piece, Plan, PlanReply, PlanRequest, Shared},
        names::Names,
    },
    job::Job,
    pass::{Input, OUTPUT, Pass, subject},
    passes::Device,
    prefetch,
};

/// Keeps the order of each value's uses, which some passes follow.
const USE_LISTS: &str = "-emit-llvm-uselists";

pub(super) fn front_end(task: &Task, device: &Device, input: &Input) -> Result<Outputs> {
    let job = step::front_end(&device.compile).with([USE_LISTS]);
    Pass { input, job: &job, target: Some(&device.target) }.run_as(
        task,
        step::writing_ir,
        "",
        |_, outputs| Ok(outputs),
    )
}

/// A relocatable object for each list of kernels in `input`, with only the front end shared. `None` where the list has to
/// be compiled by itself.
pub(crate) fn compile_apart(
    task: &Task,
    device: &Device,
    input: &Input,
    units: &[(&str, Vec<String>)],
) -> Result<Vec<Option<Blob>>> {
    let back_end = BackEnd { task, device, subject: &input.subject, exact: true };
    let front_end = front_end(task, device, input)?;
    let (module, kernels) =
        (front_end.file(OUTPUT)?, Vec::from_iter(units.iter().map(|(_, kernels)| kernels.clone())));
    let request = Request::PlanDevice(PlanRequest { units: kernels.clone(), share: false });
    let (plan, _): (PlanReply, _) = back_end.split("the device code", module, &request)?;
    let (pieces, files): (Vec<Piece>, _) =
        back_end.split("the units", module, &Request::SplitUnits(kernels))?;
    let objects = task.map(
        &Vec::from_iter(units.iter().zip(&plan.units).zip(&pieces)),
        |(((name, kernels), found), piece)| {
            let generate = || Ok(Blob::new(back_end.generate(name, piece, &files, true)?.0));
            (found.as_ref() == Ok(kernels)).then(generate).transpose()
        },
    );
    objects.into_iter().collect()
}

#[derive(Clone, Copy)]
pub(super) struct BackEnd<'a> {
    pub task: &'a Task<'a>,
    pub device: &'a Device,
    pub subject: &'a str,
    pub exact: bool,
}

pub(super) struct Outcome {
    pub code_objects: Vec<Share<Blob>>,
    pub warnings: String,
    pub notes: Vec<(String, String)>,
}

/// The optimised kernels of a family, by name.
#[derive(Default)]
struct Kernels {
    by_name: HashMap<String, Optimised>,
    files: Outputs,
}

/// A relocatable object under its real names, and what the compiler said.
type Relocatable = (Vec<u8>, String);

const VERDICTS: &str = "verdicts";

fn kind(optimise: bool) -> &'static str {
    if optimise { "optimiser and back end" } else { "back end" }
}

/// The history and `--explain` know a step by its label, so each part of a whole needs its own.
fn numbered<T>(whole: &str, parts: Vec<T>) -> Vec<(String, T)> {
    let is_only = parts.len() == 1;
    let label = |number: usize| if is_only { whole.to_owned() } else { format!("{whole}, part {number}") };
    (1..).map(label).zip(parts).collect()
}

impl BackEnd<'_> {
    /// `units` are names, each with the kernels that its host code registers.
    pub fn compile(self, front_end: &Outputs, units: &[(&str, &[String])]) -> Result<Outcome> {
        let module = front_end.file(OUTPUT)?;
        let request = PlanRequest {
            units: units.iter().map(|(_, kernels)| kernels.to_vec()).collect(),
            share: !self.exact,
        };
        let request = Request::PlanDevice(request);
        let key = self
            .task
            .key(&self.action(&self.job(true), "", "", module))?
            .with("wavekiln", crate::own_code(self.task)?)
            .with("the link", self.device.link_key(self.task)?)
            .with("the request", engine::Digest::of(serde_json::to_vec(&request)?))
            .with_all("the unit", units.iter().map(|(name, _)| name));
        let outputs = self
            .task
            .memo(None, &key, |task| BackEnd { task, ..self }.compile_uncached(module, &request, units))?;

        let (verdicts, notes): (Vec<Share<()>>, _) =
            serde_json::from_slice(&outputs.file(VERDICTS)?.bytes()?)?;
        let code_object = |(index, verdict): (usize, Share<()>)| match verdict {
            Ok(()) => Ok(Ok(outputs.file(&index.to_string())?.clone())),
            Err(reason) => Ok(Err(reason)),
        };
        let code_objects = verdicts.into_iter().enumerate().map(code_object).collect::<Result<_>>()?;
        Ok(Outcome {
            code_objects,
            notes,
            warnings: if outputs.cached { String::new() } else { outputs.log },
        })
    }

    fn compile_uncached(
        self,
        module: &Blob,
        request: &Request,
        units: &[(&str, &[String])],
    ) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        let mut notes = Vec::new();
        let (plan, files): (PlanReply, _) = self.split("the device code", module, request)?;
        let mut optimised = Vec::new();
        let families = numbered(self.subject, Vec::from_iter(&plan.shared));
        for family in self
            .task
            .map(&families, |(subject, shared)| BackEnd { subject, ..self }.optimise_together(shared, &files))
        {
            match unless_it_fails(family)?.flatten() {
                Ok(family) => optimised.push(family),
                Err(reason) => notes.push((
                    self.label(self.subject),
                    format!("some units are optimised by themselves, because {reason}"),
                )),
            }
        }
        drop(files);
        outputs.log.extend(optimised.iter().map(|family| family.files.log.as_str()));
        let shared_pieces = |kernels: &[String]| {
            let piece = |kernel| {
                optimised.iter().find_map(|family| Some((&family.by_name.get(kernel)?.piece, &family.files)))
            };
            kernels.iter().map(piece).collect::<Option<Vec<_>>>().filter(|pieces| !pieces.is_empty())
        };

        let apart = (0..).zip(&plan.units).filter_map(|(index, unit)| Some((index, unit.clone().ok()?)));
        let (apart, kernels): (Vec<usize>, _) =
            apart.filter(|(_, kernels)| shared_pieces(kernels).is_none()).unzip();
        let (whole_units, whole_files): (Vec<Piece>, _) = if apart.is_empty() {
            Default::default()
        } else {
            self.split("the units", module, &Request::SplitUnits(kernels))?
        };

        let pieces = plan
            .units
            .iter()
            .zip(units)
            .filter_map(|(kernels, (name, _))| Some((*name, shared_pieces(kernels.as_ref().ok()?)?)));
        let pieces = pieces.flat_map(|(name, pieces)| numbered(name, pieces));
        self.run_ahead(pieces, false)?;
        self.run_ahead(
            apart
                .iter()
                .zip(&whole_units)
                .map(|(&index, piece)| (units[index].0.to_owned(), (piece, &whole_files))),
            true,
        )?;

        let linked = self.task.map(&Vec::from_iter(plan.units.iter().enumerate()), |&(index, kernels)| {
            let (name, kernels) = match kernels {
                Ok(kernels) => (units[index].0, kernels),
                Err(reason) => return Ok(Err(reason.clone())),
            };
            let objects = match shared_pieces(kernels) {
                Some(pieces) => self.task.map(&numbered(name, pieces), |(name, (piece, files))| {
                    self.generate(name, piece, files, false)
                }),
                None => vec![self.generate(
                    name,
                    &whole_units[apart.partition_point(|&other| other < index)],
                    &whole_files,
                    true,
                )],
            };
            unless_it_fails(
                objects.into_iter().collect::<Result<_>>().and_then(|objects| self.link(name, objects)),
            )
        });
        let mut verdicts = Vec::new();
        for (index, linked) in linked.into_iter().enumerate() {
            verdicts.push(linked?.map(|(code_object, log)| {
                outputs.files.insert(index.to_string(), code_object);
                outputs.log += &log;
            }));
        }
        outputs.files.insert(VERDICTS.to_owned(), Blob::new(serde_json::to_vec(&(verdicts, notes))?));
        Ok(outputs)
    }

    fn optimise_together(self, shared: &Shared, files: &Outputs) -> Result<Share<Kernels>> {
        let sample = format!("a sample of {}", self.subject);
        let optimise = |subject: &str, modules: &[(String, Plan)]| {
            let mut all = Kernels::default();
            for part in
                self.task.map(&numbered(subject, Vec::from_iter(modules)), |(subject, (module, plan))| {
                    self.optimise(subject, files.file(module)?, plan)
                })
            {
                let part = part?;
                all.by_name.extend(part.by_name);
                all.files.files.extend(part.files.files);
                all.files.log += &part.files.log;
            }
            Ok::<_, Error>(all)
        };
        let (together, alone) =
            self.task.join(|| optimise(self.subject, &shared.modules), || optimise(&sample, &shared.samples));
        let (together, alone) = (together?, alone?);
        for (sample, name) in numbered(
            &sample,
            Vec::from_iter(shared.samples.iter().filter_map(|(_, plan)| plan.first_kernel())),
        ) {
            let (Some(a), Some(b)) = (together.by_name.get(name), alone.by_name.get(name)) else {
                return Ok(Err("a sample kernel calls a function".to_owned()));
            };
            let code = |piece: &Piece, files: &Outputs, way: &str| {
                let (object, _) = self.generate(&format!("{sample}, {way}"), piece, files, false)?;
                Ok::<_, Error>((CodeObject::parse(&object)?.kernels, sites(&object)?))
            };
            // The back end can hide a change in one kernel that it shows in the next, so the IR must match too.
            if a.instructions != b.instructions
                || code(&a.piece, &together.files, "in company")? != code(&b.piece, &alone.files, "alone")?
            {
                return Ok(Err(format!("a shared optimiser changed the sample kernel `{name}`")));
            }
        }
        Ok(Ok(together))
    }

    fn optimise(self, subject: &str, module: &Blob, plan: &Plan) -> Result<Kernels> {
        let mut action = self.action(&self.job(true), "optimiser", subject, module);
        action.args.iter_mut().filter(|arg| *arg == "-emit-obj").for_each(|arg| "-emit-llvm".clone_into(arg));
        action.args.insert(2, USE_LISTS.to_owned());
        let optimised = self.task.run(&step::writing_ir(action))?;
        let (kernels, files): (Vec<_>, _) =
            self.split("the kernels", optimised.file(OUTPUT)?, &Request::SplitOptimised(plan.clone()))?;
        Ok(Kernels { by_name: kernels.into_iter().collect(), files: Outputs { log: optimised.log, ..files } })
    }

    fn run_ahead<'p>(
        self,
        pieces: impl Iterator<Item = (String, (&'p Piece, &'p Outputs))>,
        optimise: bool,
    ) -> Result<()> {
        let job = self.job(optimise);
        let actions = pieces.filter_map(|(name, (piece, files))| {
            Some(self.action(&job, kind(optimise), &name, files.files.get(&piece.module)?))
        });
        // Patching prefetches takes other steps.
        short_jobs::run_ahead(self.task, actions.filter(|_| !self.device.prefetch))
    }

    fn generate(self, name: &str, piece: &Piece, files: &Outputs, optimise: bool) -> Result<Relocatable> {
        let (job, module) = (self.job(optimise), files.file(&piece.module)?);
        let action = |job: &Job| self.action(job, kind(optimise), name, module);
        let compiled = if self.device.prefetch && has_markers(&self.task.fetch(module)?.bytes()?) {
            prefetch::run(self.task, &job, action)?
        } else {
            self.task.run(&action(&job))?
        };
        let names: Names = serde_json::from_slice(&files.file(&piece.names)?.bytes()?)?;
        let restore = |text: &str| Some(names.restore(text)).filter(|restored| restored != text);
        Ok((amdgpu::edit::rename(&compiled.file(OUTPUT)?.bytes()?, restore)?, names.restore(&compiled.log)))
    }

    fn link(self, name: &str, objects: Vec<Relocatable>) -> Result<(Blob, String)> {
        let (mut objects, log): (Vec<_>, String) = objects.into_iter().unzip();
        if objects.len() > 1 {
            amdgpu::edit::merge_metadata(&mut objects)?;
        }
        let linked = self.device.link(self.task, name, objects.into_iter().map(Blob::new).collect())?;
        Ok((linked.file(OUTPUT)?.clone(), log + &linked.log))
    }

    fn job(self, optimise: bool) -> Job {
        self.device.compile.clone().with((!optimise).then_some("-disable-llvm-passes"))
    }

    fn action(self, job: &Job, kind: &'static str, name: &str, module: &Blob) -> Action {
        step::from_ir(job, kind, self.label(name), module, step::estimate(module, 1.5))
    }

    fn split<Reply: serde::de::DeserializeOwned>(
        self,
        what: &str,
        module: &Blob,
        request: &Request,
    ) -> Result<(Reply, Outputs), Error> {
        step::split(self.task, &self.label(&format!("{what} of {}", self.subject)), module, request)
    }

    fn label(self, name: &str) -> String {
        subject(name, Some(&self.device.target))
    }
}
