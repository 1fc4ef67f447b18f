//! Manifests. The baseline is Ninja with one compile for each of the sources that wavekiln renders.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use crate::{
    ck,
    measure::{Bench, Measure, print_row, repository},
};

pub fn space(bench: &Bench) -> Result<()> {
    let manifest = repository("bench/manifests/space.toml");
    bench.run(bench.command("python3").args(["-m", "venv", "tuner"]))?;
    bench.run(bench.command(bench.path("tuner/bin/pip")).args([
        "install",
        "--quiet",
        "kernel_tuner==1.5.0",
    ]))?;
    let mut tuner = bench.command(bench.path("tuner/bin/python"));
    let theirs = bench.run(tuner.arg(repository("bench/kernel_tuner_space.py")).arg(&manifest))?;
    // Only the building of the space counts for the baseline, and not Python's start or its imports.
    let (seconds, theirs) = theirs.split_once('\n').context("Kernel Tuner printed nothing")?;
    let baseline = Measure { wall: seconds.parse()?, cpu: seconds.parse()?, ..Measure::default() };

    let mut list = bench.wavekiln()?;
    list.args(["build", "--list"]).arg(&manifest);
    let ours = bench.run(&mut list)?;
    let ours = BTreeSet::from_iter(ours.lines().filter_map(|line| line.split('|').nth(1)));
    ensure!(ours == theirs.lines().collect(), "the two spaces have different points");
    let runs = (0..11)
        .map(|_| bench.time_as_it_is(list.stdout(std::process::Stdio::null())))
        .collect::<Result<_>>()?;
    print_row(
        &format!("listing {} of 100,000,000 points, against Kernel Tuner", ours.len()),
        baseline,
        Measure::median(runs),
    );
    Ok(())
}

pub fn stencil(bench: &Bench) -> Result<()> {
    let flags = ["-O3", "--offload-device-only"].map(String::from);
    compare(
        bench,
        "500 plain HIP variants, as code objects",
        "bench/manifests/stencil.toml",
        "stencil/sources",
        "-c",
        &flags,
    )
}

pub fn gemm(bench: &Bench) -> Result<()> {
    let flags = ck::flags("-DCK_TILE_USE_WMMA=0")?;
    compare(
        bench,
        "32 CK Tile GEMM variants, as programs",
        "examples/gemm",
        "gemm/program-sources",
        "-fuse-ld=lld",
        &flags,
    )
}

fn compare(
    bench: &Bench,
    workload: &str,
    manifest: &str,
    sources: &str,
    mode: &str,
    flags: &[String],
) -> Result<()> {
    let ours = bench
        .time(bench.wavekiln()?.args(["build", "--out", "ours", &bench.jobs]).arg(repository(manifest)))?;
    let command = [ck::compiler(&["gfx942"])?, flags.to_vec()].concat();
    let mut ninja = format!(
        "rule hip\n  command = {} {mode} $in -o $out\n",
        shlex::try_join(command.iter().map(String::as_str))?
    );
    ninja += "  description = $out\n";
    for entry in fs_err::read_dir(bench.path("ours").join(sources))? {
        let name = entry?.file_name().display().to_string();
        ninja += &format!("build plain/{name}.out: hip ours/{sources}/{name}\n");
    }
    bench.write("build.ninja", ninja)?;
    print_row(workload, bench.time(bench.command("ninja").arg(&bench.jobs))?, ours);
    bench.compare(workload, "plain", "ours")
}
