//! `wavekiln inspect`: each kernel's registers, memory and size.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Write},
    path::PathBuf,
};

use amdgpu::{Found, Target};
use anyhow::Result;

use super::{place, scan, shorten};
use crate::{console::count, size};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Do not shorten long kernel names
    #[arg(long)]
    full_names: bool,
}

pub fn run(args: &Args) -> Result<()> {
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
