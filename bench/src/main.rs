//! Measures wavekiln beside the plain recipes, with the same compiler, flags and jobs, and checks that both give the
//! same kernels. Prints the rows of `docs/benchmarks.md`.
//!
//! `make bench` runs everything, and `make bench ONLY="pooling fmha-64"` some of it.

mod ck;
mod cmake;
mod families;
mod launcher;
mod libraries;
mod library;
mod measure;
mod opencl;
mod pooling;
mod prefetch;
mod project;
mod remote;
mod scale;
mod simulation;
mod stages;
mod tensile;

use anyhow::{Result, ensure};
use measure::Bench;

type Workload = fn(&Bench) -> Result<()>;

const WORKLOADS: &[(&str, Workload)] = &[
    ("pooling", pooling::one_target),
    ("pooling-4", pooling::four_targets),
    ("pooling-one", pooling::one_program),
    ("shards-light", |bench| libraries::light_shards(bench, 17)),
    ("shards-one", |bench| libraries::light_shards(bench, 1)),
    ("shards-heavy", libraries::heavy_shards),
    ("shards-merged", libraries::merged_shards),
    ("softmax", libraries::softmax),
    ("fmha-64", |bench| libraries::fmha(bench, "gfx942", "fwd", 64, 32)),
    ("fmha-one", |bench| libraries::fmha(bench, "gfx942", "fwd", 64, 1)),
    ("fmha-128", |bench| libraries::fmha(bench, "gfx942", "fwd", 128, 32)),
    ("fmha-backward", |bench| libraries::fmha(bench, "gfx942", "bwd", 64, 8)),
    ("fmha-split-kv", libraries::fmha_split_kv),
    ("fmha-append-kv", |bench| libraries::fmha(bench, "gfx90a", "fwd_appendkv", 64, 8)),
    ("launcher", launcher::run),
    ("prefetch", |bench| prefetch::run(bench, 12)),
    ("prefetch-one", |bench| prefetch::run(bench, 1)),
    ("opencl", opencl::all),
    ("opencl-one", opencl::one),
    ("tensile-gfx1100", tensile::gfx1100),
    ("tensile-one", tensile::one_kernel),
    ("tensile-gfx942", tensile::gfx942),
    ("tensile-fallback", tensile::fallback),
    ("tensile-gfx90a", tensile::gfx90a),
    ("tensile-samples", tensile::samples),
    ("space", families::space),
    ("stencil", families::stencil),
    ("gemm", families::gemm),
    ("cmake-shards", cmake::shards),
    ("cmake-fmha", cmake::fmha),
    ("cmake-tensile", tensile::cmake_step),
    ("remote", remote::run),
    ("scale", scale::run),
    ("simulation", simulation::run),
];

fn main() -> Result<()> {
    let names: Vec<_> = WORKLOADS.iter().map(|(name, _)| *name).collect();
    let mut wanted: Vec<String> = std::env::args().skip(1).collect();
    ensure!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the workloads are: {}",
        names.join(", ")
    );
    if wanted.is_empty() {
        wanted.extend(names.iter().map(ToString::to_string));
    }
    println!("{}", measure::TABLE_HEADER);
    for (name, workload) in wanted.iter().filter_map(|name| WORKLOADS.iter().find(|(known, _)| known == name))
    {
        workload(&Bench::new(name)?)?;
    }
    Ok(())
}
