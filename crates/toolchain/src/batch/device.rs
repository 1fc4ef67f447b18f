//! The device side of a batch, for one target: one front end, the optimisers, and a code object for each unit.

use engine::{Blob, Digest, Outputs, Task};
use serde::{Deserialize, Serialize};

use super::{
    Share,
    back_end::{BackEnd, Part, Unlinked, numbered},
    optimiser::{self, Kernels},
    step, stubs, unless_it_fails,
};
use crate::{
    Result,
    ir::{
        Request,
        device::{PlanReply, PlanRequest},
        pieces::{Piece, Plan},
    },
    job::Job,
    pass::{Input, OUTPUT, Pass},
    passes::Device,
};

pub(super) fn front_end(back_end: BackEnd, input: &Input) -> Result<Outputs> {
    write_ir(back_end, &step::front_end(&back_end.device.compile).with([step::USE_LISTS]), input)
}

fn write_ir(BackEnd { task, device }: BackEnd, job: &Job, input: &Input) -> Result<Outputs> {
    Pass { input, job, target: Some(&device.target) }
        .run_as(task, step::writing_ir, "", |_, outputs| Ok(outputs))
}

/// Whether `input` may instantiate a kernel that is not `known`. That needs no kernel's body, and so little time.
pub(super) fn has_other_kernels(back_end: BackEnd, input: &Input, known: Vec<String>) -> Result<bool> {
    let input = Input { subject: format!("the kernel names of {}", input.subject), ..input.clone() };
    let job = step::front_end(&back_end.device.compile);
    let (job, input) = stubs::without_kernel_bodies(back_end.task, &job, &input)?;
    let Ok(names) = unless_it_fails(write_ir(back_end, &job, &input))? else { return Ok(true) };
    let module = Module { back_end, subject: &input.subject, module: names.file(OUTPUT)?, exact: true };
    Ok(module.plan(vec![known])?.0.has_strays)
}

/// A relocatable object for each list of kernels in `input`, with only the front end shared. `None` where the list has to
/// be compiled by itself.
pub(crate) fn compile_apart(
    task: &Task,
    device: &Device,
    input: &Input,
    units: &[(&str, Vec<String>)],
) -> Result<Vec<Option<Blob>>> {
    let back_end = BackEnd { task, device };
    let front_end = front_end(back_end, input)?;
    let shared = Module { back_end, subject: &input.subject, module: front_end.file(OUTPUT)?, exact: true };
    let kernels = Vec::from_iter(units.iter().map(|(_, kernels)| kernels.clone()));
    let (plan, _) = shared.plan(kernels.clone())?;
    let parts = shared.split_units(kernels)?;
    let objects = task.map(
        &Vec::from_iter(units.iter().zip(&plan.units).zip(&parts)),
        |(((name, kernels), found), (part, _))| {
            let generate = || Ok(Blob::new(back_end.relocatable(name, part)?.0));
            (found.as_ref() == Ok(kernels)).then(generate).transpose()
        },
    );
    objects.into_iter().collect()
}

/// What a front end wrote for several units.
#[derive(Clone, Copy)]
pub(super) struct Module<'a> {
    pub back_end: BackEnd<'a>,
    pub subject: &'a str,
    pub module: &'a Blob,
    pub exact: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub code_objects: Vec<Share<Blob>>,
    pub warnings: String,
    pub findings: Findings,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Findings {
    /// There are kernels that no unit registers, which went to the first.
    pub has_strays: bool,
    /// Some unit's kernels went through the back end together, and so lie in the module's order.
    pub shows_order: bool,
    pub notes: Vec<(String, String)>,
}

const VERDICTS: &str = "verdicts";

impl Module<'_> {
    /// `units` are names, each with the kernels that its host code registers.
    pub fn compile(self, units: &[(&str, &[String])]) -> Result<Outcome> {
        let BackEnd { task, device } = self.back_end;
        let key = task
            .key(&self.back_end.on_module(&device.compile, "", "", self.module))?
            .with("wavekiln", crate::own_code(task)?)
            .with("the link", device.link_key(task)?)
            .with("exact", self.exact)
            .with("the units", Digest::of(serde_json::to_vec(units)?));
        let outputs = task.memo(None, &key, |task| {
            Module { back_end: BackEnd { task, device }, ..self }.compile_uncached(units)
        })?;

        let (verdicts, findings): (Vec<Share<()>>, _) =
            serde_json::from_slice(&outputs.file(VERDICTS)?.bytes()?)?;
        let code_object = |(index, verdict): (usize, Share<()>)| match verdict {
            Ok(()) => Ok(Ok(outputs.file(&index.to_string())?.clone())),
            Err(reason) => Ok(Err(reason)),
        };
        let code_objects = verdicts.into_iter().enumerate().map(code_object).collect::<Result<_>>()?;
        let warnings = if outputs.cached { String::new() } else { outputs.log };
        Ok(Outcome { code_objects, warnings, findings })
    }

    fn compile_uncached(self, units: &[(&str, &[String])]) -> Result<Outputs> {
        let (plan, files) = self.plan(units.iter().map(|(_, kernels)| kernels.to_vec()).collect())?;
        let (shared, notes) = self.optimise_families(&plan, files)?;
        let names = Vec::from_iter(units.iter().map(|(name, _)| *name));
        let unlinked = Vec::from_iter(names.iter().copied().zip(self.parts(&names, &plan.units, &shared)?));

        let ready = unlinked.iter().filter_map(|(name, unit)| Some((*name, &*unit.as_ref().ok()?.parts)));
        self.back_end.run_ahead(&Vec::from_iter(ready))?;
        let linked = self.back_end.task.map(&unlinked, |(name, unit)| match unit {
            Ok(unit) => unless_it_fails(self.back_end.code_object(name, unit)),
            Err(reason) => Ok(Err(reason.clone())),
        });

        let mut outputs = Outputs { log: shared.log, ..Outputs::default() };
        let mut verdicts = Vec::new();
        for (index, linked) in linked.into_iter().enumerate() {
            verdicts.push(linked?.map(|(code_object, log)| {
                outputs.files.insert(index.to_string(), code_object);
                outputs.log += &log;
            }));
        }
        let shows_order = unlinked
            .iter()
            .zip(&plan.units)
            .any(|pair| matches!(pair, ((_, Ok(unit)), Ok(kernels)) if unit.parts.len() < kernels.len()));
        let findings = Findings { has_strays: plan.has_strays, shows_order, notes };
        outputs.files.insert(VERDICTS.to_owned(), Blob::new(serde_json::to_vec(&(verdicts, findings))?));
        Ok(outputs)
    }

    fn plan(self, units: Vec<Vec<String>>) -> Result<(PlanReply, Outputs)> {
        let request = Request::PlanDevice(PlanRequest { units, share: !self.exact });
        self.back_end.split("the device code", self.subject, self.module, &request)
    }

    /// Returns the kernels that may be used, and a note for each family that failed its check.
    fn optimise_families(self, plan: &PlanReply, files: Outputs) -> Result<(Kernels, Vec<(String, String)>)> {
        let (mut kernels, mut notes) = (Kernels::default(), Vec::new());
        for family in self.back_end.task.map(&numbered(self.subject, &plan.shared), |(subject, family)| {
            optimiser::together(self.back_end, subject, family, &files)
        }) {
            match unless_it_fails(family)?.flatten() {
                Ok(family) => kernels.absorb(family),
                Err(reason) => notes.push((
                    self.back_end.label(self.subject),
                    format!("some units are optimised by themselves, because {reason}"),
                )),
            }
        }
        Ok((kernels, notes))
    }

    /// What each unit's code object is made of. One that has a kernel outside `shared` is optimised alone.
    fn parts(
        self,
        names: &[&str],
        units: &[Share<Vec<String>>],
        shared: &Kernels,
    ) -> Result<Vec<Share<Unlinked>>> {
        let (mut all, mut apart) = (Vec::new(), Vec::new());
        for (index, unit) in units.iter().enumerate() {
            let parts = unit.as_ref().ok().and_then(|kernels| shared.parts(kernels)).unwrap_or_default();
            apart.extend(unit.as_ref().ok().filter(|_| parts.is_empty()).map(|kernels| (index, kernels)));
            all.push(unit.as_ref().map(|_| Unlinked { parts, log: String::new() }).map_err(String::clone));
        }
        let whole = self.split_units(apart.iter().map(|(_, kernels)| kernels.to_vec()).collect())?;
        let work = Vec::from_iter(apart.iter().zip(whole));
        let optimised = self.back_end.task.map(&work, |((index, kernels), (unit, plan))| {
            if self.exact || kernels.is_empty() {
                return Ok(Unlinked { parts: vec![unit.clone()], log: String::new() });
            }
            optimiser::alone(self.back_end, names[*index], unit.clone(), plan, kernels)
        });
        for ((index, _), optimised) in apart.iter().zip(optimised) {
            all[*index] = unless_it_fails(optimised)?;
        }
        Ok(all)
    }

    fn split_units(self, units: Vec<Vec<String>>) -> Result<Vec<(Part, Plan)>> {
        if units.is_empty() {
            return Ok(Vec::new());
        }
        let (pieces, files): (Vec<(Piece, Plan)>, _) =
            self.back_end.split("the units", self.subject, self.module, &Request::SplitUnits(units))?;
        pieces.into_iter().map(|(piece, plan)| Ok((Part::of(&piece, &files, false)?, plan))).collect()
    }
}
