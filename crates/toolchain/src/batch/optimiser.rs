//! Optimises device IR, and takes the kernels out of the result.
//!
//! Most of an optimiser's work is on helpers that all kernels have, so it runs once for each family of kernels, on one
//! of each set of twins. Kernels can affect each other that way. So its result is used only if the family's samples,
//! optimised alone, give the same IR and machine code, and only for kernels that call nothing.
//!
//! A unit that is optimised alone is taken apart in the same way. Its code object thus does not show which it was.

use std::collections::HashMap;

use amdgpu::{CodeObject, prefetch::sites};
use engine::{Blob, Digest, Outputs};

use super::{
    Share,
    back_end::{BackEnd, Part, Unlinked, numbered},
    step,
};
use crate::{
    Error, Result,
    ir::{
        Request,
        pieces::{Optimised, Plan},
        twins::Shared,
    },
    pass::OUTPUT,
};

/// Optimised kernels that call nothing.
#[derive(Default)]
pub(super) struct Kernels {
    /// Each with the digest of its instructions.
    by_name: HashMap<String, (Part, Digest)>,
    pub log: String,
}

impl Kernels {
    pub fn absorb(&mut self, other: Self) {
        self.by_name.extend(other.by_name);
        self.log += &other.log;
    }

    /// `None` unless all of them are here.
    pub fn parts(&self, names: &[String]) -> Option<Vec<Part>> {
        names.iter().map(|name| Some(self.by_name.get(name)?.0.clone())).collect()
    }
}

/// `files` are the outputs of the step that found the family.
pub(super) fn together(
    back_end: BackEnd,
    subject: &str,
    family: &Shared,
    files: &Outputs,
) -> Result<Share<Kernels>> {
    let (task, sample) = (back_end.task, format!("a sample of {subject}"));
    let optimise_all = |subject: &str, modules: &[(String, Plan)]| {
        let parts = task.map(&numbered(subject, modules), |(subject, (module, plan))| {
            Ok::<_, Error>(optimise(back_end, subject, files.file(module)?, plan, false)?.0)
        });
        let mut all = Kernels::default();
        parts.into_iter().try_for_each(|part| part.map(|part| all.absorb(part))).map(|()| all)
    };
    let (together, alone) =
        task.join(|| optimise_all(subject, &family.modules), || optimise_all(&sample, &family.samples));
    let (together, alone) = (together?, alone?);
    let samples = Vec::from_iter(family.samples.iter().filter_map(|(_, plan)| plan.first_kernel()));
    for (sample, &name) in numbered(&sample, &samples) {
        let (Some(a), Some(b)) = (together.by_name.get(name), alone.by_name.get(name)) else {
            return Ok(Err("a sample kernel calls a function".to_owned()));
        };
        let code = |part: &Part, way: &str| {
            let (object, _) = back_end.relocatable(&format!("{sample}, {way}"), part)?;
            Ok::<_, Error>((CodeObject::parse(&object)?.kernels, sites(&object)?))
        };
        // The back end can hide a change in one kernel that it shows in the next, so the IR must match too.
        if a.1 != b.1 || code(&a.0, "in company")? != code(&b.0, "alone")? {
            return Ok(Err(format!("a shared optimiser changed the sample kernel `{name}`")));
        }
    }
    Ok(Ok(together))
}

/// A part for each of the unit's `kernels`, or one for all if any still calls a function.
pub(super) fn alone(
    back_end: BackEnd,
    name: &str,
    unit: Part,
    plan: &Plan,
    kernels: &[String],
) -> Result<Unlinked> {
    let (optimised, whole) = optimise(back_end, name, &unit.module, plan, true)?;
    let parts = match whole {
        Some(module) => vec![Part { module, is_optimised: true, ..unit }],
        None => optimised.parts(kernels).unwrap_or(vec![unit]),
    };
    Ok(Unlinked { parts, log: optimised.log })
}

/// With `all_or_whole`, it returns the whole result in place of only some kernels.
fn optimise(
    back_end: BackEnd,
    subject: &str,
    module: &Blob,
    plan: &Plan,
    all_or_whole: bool,
) -> Result<(Kernels, Option<Blob>)> {
    let job = back_end.job(false).replacing("-emit-obj", &["-emit-llvm", step::USE_LISTS]);
    let ran = back_end.task.run(&step::writing_ir(back_end.on_module(&job, "optimiser", subject, module)))?;
    let request = Request::SplitOptimised { plan: plan.clone(), all_or_whole };
    let (optimised, files): (Optimised, _) =
        back_end.split("the kernels", subject, ran.file(OUTPUT)?, &request)?;
    let kernels = optimised
        .kernels
        .into_iter()
        .map(|(name, piece, instructions)| Ok((name, (Part::of(&piece, &files, true)?, instructions))));
    let kernels = Kernels { by_name: kernels.collect::<Result<_>>()?, log: ran.log };
    Ok((kernels, optimised.whole.map(|name| files.file(&name).cloned()).transpose()?))
}
