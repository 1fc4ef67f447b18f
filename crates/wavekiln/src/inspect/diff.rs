//! `wavekiln diff`: whether two builds hold the same kernels and catalogs.

use std::{
    collections::BTreeSet,
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::Result;

use super::scan;
use crate::{Exit, console::count};

#[derive(clap::Args)]
pub struct Args {
    a: PathBuf,
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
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

pub fn run(args: &Args) -> Result<()> {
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
