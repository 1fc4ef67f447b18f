//! `wavekiln verify`: whether a build has code for some GPUs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufWriter, Write},
    path::PathBuf,
};

use amdgpu::Target;
use anyhow::Result;

use super::{place, scan};
use crate::{Exit, console::count, options::ArchOption};

#[derive(clap::Args)]
pub struct Args {
    path: PathBuf,
    #[command(flatten)]
    arch: ArchOption,
}

pub fn run(args: &Args) -> Result<()> {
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
