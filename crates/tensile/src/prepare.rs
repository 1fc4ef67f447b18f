//! From a request to a plan: sets Tensile up for the targets, and reads their logic.

use std::collections::{BTreeMap, BTreeSet};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use engine::Task;

use crate::adapter::{Adapter, Description};
use crate::derive::Derived;
use crate::generator::Generator;
use crate::installation::Installation;
use crate::logic::{self, FALLBACK, Logic};
use crate::plan::Plan;
use crate::tools::Tools;
use crate::{Layout, Request, Targets};

/// The variants that `all` stands for, where they are not just the processor.
const VARIANTS: [(&str, &str); 3] =
    [("gfx906", "gfx906:xnack-"), ("gfx908", "gfx908:xnack-"), ("gfx90a", "gfx90a:xnack+;gfx90a:xnack-")];

pub(crate) fn generator<'e>(
    task: &Task<'e>,
    request: &Request,
    warn: &dyn Fn(&str),
) -> Result<(Generator<'e>, Vec<Target>)> {
    let mut adapter = Adapter::describe(task, request, &Installation::read(task, &request.package)?)?;
    let mut targets = candidates(&request.targets, &adapter.description)?;
    let tools = Tools::find(
        task,
        request,
        &adapter.description,
        targets.first().context("Tensile supports no target")?,
    )?;
    adapter.use_tools(&tools)?;
    for (group, digest) in adapter.description.unverified.iter().filter(|_| !request.stock) {
        let reason =
            format!("they were not verified against these sources of Tensile's ({digest}), and stay out");
        task.engine().explain(&format!("the substitutions for `{group}`"), &reason);
    }

    let processors =
        Vec::from_iter(BTreeSet::from_iter(targets.iter().map(|target| target.processor().to_owned())));
    let probes = task.map(&processors, |processor| adapter.probe(task, &tools, processor));
    let mut supported = BTreeMap::new();
    for (processor, probe) in processors.into_iter().zip(probes) {
        let lack = format!("`{}` with this HIP does not support {processor}", tools.assembler.display());
        match probe.with_context(|| format!("cannot probe the assembler for {processor}"))? {
            probe if probe.supported => drop(supported.insert(processor, probe)),
            _ if request.targets == Targets::All => warn(&format!("{lack}, so `all` leaves it out")),
            _ => bail!("{lack}; use a newer ROCm, or choose another with --assembler"),
        }
    }
    targets.retain(|target| supported.contains_key(target.processor()));
    ensure!(
        !targets.is_empty(),
        "the assembler supports none of Tensile's targets; choose another with --assembler"
    );
    let workers = adapter.workers(task, &supported)?;
    let key = adapter.key.clone().with("wavekiln", toolchain::own_code(task)?);
    Ok((Generator { adapter, key, tools, probes: supported, workers }, targets))
}

fn candidates(targets: &Targets, tensile: &Description) -> Result<Vec<Target>> {
    let Targets::Listed(targets) = targets else {
        let variants = BTreeMap::from(VARIANTS);
        let ids = Vec::from_iter(
            tensile.processors.iter().map(|name| variants.get(&**name).copied().unwrap_or(name)),
        );
        return Ok(Target::parse_list(&ids.join(";"))?);
    };
    if let Some(target) =
        targets.iter().find(|target| !tensile.processors.iter().any(|known| known == target.processor()))
    {
        bail!(
            "Tensile {} does not support {target}; it supports {}",
            tensile.version,
            tensile.processors.join(", ")
        );
    }
    Ok(targets.clone())
}

pub(crate) fn plan(
    task: &Task,
    request: &Request,
    generator: &Generator,
    targets: &[Target],
    warn: &dyn Fn(&str),
) -> Result<Plan> {
    let (tensile, lazy) = (&generator.adapter.description, request.layout == Layout::Lazy);
    let all = "all".to_owned();
    let wanted = if request.targets == Targets::All { vec![&all] } else { generator.probes.keys().collect() };
    let code_names =
        Vec::from_iter(wanted.into_iter().filter_map(|name| Some(tensile.code_names.get(name)?.as_str())));
    let paths = logic::choose(task, &request.logic, &code_names, tensile, lazy)?;

    let mut files = Vec::new();
    for logic in task.map(&paths, |path| Logic::load(task, path)) {
        let logic = logic?;
        if logic.architecture == FALLBACK || generator.probes.contains_key(&logic.architecture) {
            files.push(logic);
        } else {
            warn(&format!(
                "`{}` is left out: it is for {}, which is not being built",
                logic.path.display(),
                logic.architecture
            ));
        }
    }
    check_coverage(request, generator, &files, warn)?;
    let files = crate::derive::all(task, generator, files, lazy)?;
    // rocBLAS's own logic has such solutions, for HIP kernels that the rules for assembly do not concern.
    for file in &files {
        let rejections = file
            .outline
            .kernels
            .iter()
            .enumerate()
            .filter_map(|(position, kernel)| Some((position, kernel.rejection.as_ref()?)));
        for (position, reason) in rejections {
            warn(&format!(
                "Tensile objects to {} ({reason}) but writes its kernel, which is kept",
                file.logic.place_of(position)
            ));
        }
    }
    for processor in generator.probes.keys().filter(|_| !request.ignore_capabilities) {
        let has_assembly = |file: &Derived| {
            file.logic.architecture == *processor && file.outline.kernels.iter().any(|kernel| kernel.assembly)
        };
        if let Some(shortcoming) = generator.shortcoming(processor).filter(|_| files.iter().any(has_assembly))
        {
            warn(&format!(
                "{shortcoming}, so kernels may differ from the tuned ones; --ignore-asm-cap-cache silences this"
            ));
        }
    }
    let plan = Plan::new(files, targets, request.layout, tensile)?;
    plan.warnings.iter().for_each(|warning| warn(warning));
    Ok(plan)
}

fn check_coverage(
    request: &Request,
    generator: &Generator,
    files: &[Logic],
    warn: &dyn Fn(&str),
) -> Result<()> {
    let has = |architecture: &str| files.iter().any(|file| file.architecture == architecture);
    let folder = request.logic.display();
    for processor in generator.probes.keys().filter(|processor| !has(processor)) {
        let code_name = generator.adapter.description.code_names.get(processor).unwrap_or(processor);
        if has(FALLBACK) {
            warn(&format!("`{folder}` has no logic for {processor}, which gets fallback kernels only"));
        } else {
            ensure!(
                request.targets == Targets::All && !files.is_empty(),
                "`{folder}` has no logic for {processor}; add files with `{code_name}` or, for the fallback, `hip` in their names"
            );
        }
    }
    Ok(())
}
