//! `wavekiln inspect`, `diff` and `verify`: what is in a build.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use amdgpu::{Found, Target};
use anyhow::{Result, ensure};
use engine::{Blob, Task};

use crate::{Exit, console::count, options::ArchOption, size};

#[derive(clap::Args)]
pub struct InspectArgs {
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Do not shorten long kernel names
    #[arg(long)]
    full_names: bool,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    a: PathBuf,
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    path: PathBuf,
    #[command(flatten)]
    arch: ArchOption,
}

/// A comparison or a check of nothing would succeed, and mislead.
fn scan(path: &Path) -> Result<Vec<Found>> {
    let found = amdgpu::scan(path)?;
    ensure!(!found.is_empty(), "`{}` holds no AMD GPU code", path.display());
    Ok(found)
}

/// The code objects in a host object that a build has just made.
pub fn scan_object(task: &Task, object: &Blob) -> Result<Vec<Found>> {
    let file = task.spill(object)?;
    Ok(file.path().map(amdgpu::scan).transpose()?.unwrap_or_default())
}

fn place(found: &Found) -> String {
    let member = found.member.as_ref().map_or(String::new(), |member| format!("({member})"));
    format!("{}{member}", found.file.display())
}

pub fn inspect(args: &InspectArgs) -> Result<()> {
    let found: Vec<_> =
        args.paths.iter().map(|path| scan(path)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let mut out = BufWriter::new(std::io::stdout());
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&found)?)?;
        return Ok(out.flush()?);
    }
    let width = found.iter().map(|found| found.object.target.to_string().len()).max().unwrap_or(0) + 2;
    writeln!(out, "{:width$}  VGPRs  AGPRs  SGPRs     LDS  scratch  spills     code  kernel", "  target")?;
    let mut totals = BTreeMap::<&Target, (usize, u64)>::new();
    for same_place in found.chunk_by(|a, b| (&a.file, &a.member) == (&b.file, &b.member)) {
        writeln!(out, "{}", place(&same_place[0]))?;
        for Found { object, .. } in same_place {
            let total = totals.entry(&object.target).or_default();
            *total = (total.0 + object.kernels.len(), total.1 + object.size);
            for kernel in &object.kernels {
                writeln!(
                    out,
                    "{:width$}  {:5}  {:5}  {:5}  {:6}  {:7}  {:6}  {:7}  {}",
                    format!("  {}", object.target),
                    kernel.vgprs,
                    kernel.agprs,
                    kernel.sgprs,
                    kernel.lds,
                    kernel.scratch,
                    kernel.vgpr_spills + kernel.sgpr_spills,
                    kernel.code_size,
                    if args.full_names { kernel.name.clone() } else { shorten(&kernel.name) }
                )?;
            }
        }
    }
    for (target, (kernels, bytes)) in totals {
        writeln!(out, "{target}: {} in {} of code objects", count(kernels, "kernel"), size::show(bytes))?;
    }
    Ok(out.flush()?)
}

/// CK's mangled names run to thousands of letters. The hash tells those that start alike apart.
pub fn shorten(name: &str) -> String {
    match name.char_indices().nth(60).and(name.char_indices().nth(48)) {
        Some((end, _)) => format!("{}...{}", &name[..end], &engine::Digest::of(name).hex()[..8]),
        None => name.to_owned(),
    }
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Difference {
    Kernel(amdgpu::Difference),
    Catalog { catalog: String },
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Kernel(difference) => difference.fmt(f),
            Self::Catalog { catalog } => catalog.fmt(f),
        }
    }
}

pub fn diff(args: &DiffArgs) -> Result<()> {
    let (a, b) = (scan(&args.a)?, scan(&args.b)?);
    let mut differences = Vec::from_iter(amdgpu::compare(&a, &b).into_iter().map(Difference::Kernel));
    let catalogs = tensile::catalog::compare(&args.a, &args.b)?;
    differences.extend(catalogs.into_iter().map(|catalog| Difference::Catalog { catalog }));
    let mut out = BufWriter::new(std::io::stdout());
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&differences)?)?;
    } else if differences.is_empty() {
        let kernels = a
            .iter()
            .flat_map(|found| found.object.kernels.iter().map(|kernel| (&found.object.target, &kernel.name)));
        writeln!(out, "{}, no differences", count(kernels.collect::<BTreeSet<_>>().len(), "kernel"))?;
    } else {
        differences.iter().try_for_each(|difference| writeln!(out, "{difference}"))?;
        writeln!(out, "{}", count(differences.len(), "difference"))?;
    }
    out.flush()?;
    if differences.is_empty() { Ok(()) } else { Err(Exit(1).into()) }
}

pub fn verify(args: &VerifyArgs) -> Result<()> {
    let found = scan(&args.path)?;
    let catalogs = tensile::catalog::verify(&args.path, &args.arch.given()?.unwrap_or_default())?;
    // A Tensile library says itself which GPUs it is for.
    let gpus =
        if catalogs.catalogs > 0 { args.arch.given()?.unwrap_or_default() } else { args.arch.required()? };
    // A code object file holds one target, and its siblings are elsewhere in the folder. Anything else must be whole.
    let mut holders = BTreeMap::<String, BTreeSet<&Target>>::new();
    for found in &found {
        let is_single_target = found
            .file
            .extension()
            .is_some_and(|extension| ["hsaco", "co", "hipfb"].iter().any(|known| extension == *known));
        let holder = if is_single_target { args.path.display().to_string() } else { place(found) };
        holders.entry(holder).or_default().insert(&found.object.target);
    }
    let mut out = BufWriter::new(std::io::stdout());
    let mut is_complete = catalogs.problems.is_empty();
    catalogs.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
    if is_complete && catalogs.catalogs > 0 {
        writeln!(out, "{}: every entry leads to a file and a kernel", count(catalogs.catalogs, "catalog"))?;
    }
    for gpu in &gpus {
        let lacking: Vec<_> = holders.iter().filter(|(_, targets)| !covers(targets, gpu)).collect();
        for (holder, targets) in &lacking {
            let has: Vec<_> = targets.iter().map(ToString::to_string).collect();
            writeln!(out, "{gpu}: missing from `{holder}`, which has {}", has.join(", "))?;
        }
        if lacking.is_empty() {
            writeln!(out, "{gpu}: ok")?;
        }
        is_complete &= lacking.is_empty();
    }
    out.flush()?;
    if is_complete { Ok(()) } else { Err(Exit(1).into()) }
}

/// Code for both settings of a feature covers a GPU whose setting is not given.
fn covers(targets: &BTreeSet<&Target>, gpu: &Target) -> bool {
    let both = |feature: &str| {
        let variants = ['+', '-'].map(|setting| format!("{gpu}:{feature}{setting}").parse::<Target>());
        !gpu.to_string().contains(feature)
            && variants.iter().all(|variant| variant.as_ref().is_ok_and(|gpu| covers(targets, gpu)))
    };
    targets.iter().any(|target| target.runs_on(gpu)) || both("xnack") || both("sramecc")
}
