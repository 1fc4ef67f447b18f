//! Kernel libraries for gfx942. The baseline is Ninja compiling each source by itself, and then archiving.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
    simulation,
};

const INSTANCES: &str = "library/src/tensor_operation_instance/gpu";
const FMHA: &str = "example/ck_tile/01_fmha";

pub fn light_shards(bench: &Bench) -> Result<()> {
    let template = "grouped_conv2d_fwd_bias_bnorm_clamp/xdl/device_grouped_conv2d_fwd_bias_bn_clamp_xdl_nhwgc_gkyxc_nhwgk_f16_instance";
    let sources = shards(bench, template, 16)?;
    let baseline = compare(
        bench,
        "a light 2D convolution family, 16 shards and the caller",
        &sources,
        &instance_flags(bench)?,
    )?;
    keep(bench, "shards-light", baseline, sources.len())
}

pub fn heavy_shards(bench: &Bench) -> Result<()> {
    let mut sources = Vec::new();
    for variant in ["f16_mem_inter", "f16_mem_intra", "bf16_mem_inter", "bf16_mem_intra"] {
        let family = format!(
            "grouped_conv3d_fwd_bias_bnorm_clamp/xdl/mem/device_grouped_conv3d_fwd_bias_bn_clamp_xdl_ndhwgc_gkzyxc_ndhwgk_{variant}_instance"
        );
        sources.extend(shards(bench, &family, 20)?.into_iter().take(2));
    }
    let baseline = compare(
        bench,
        "four heavy 3D `mem` families, shards 0 and 1 of each",
        &sources,
        &instance_flags(bench)?,
    )?;
    keep(bench, "shards-heavy", baseline, sources.len())
}

fn keep(bench: &Bench, name: &str, baseline: Measure, sources: usize) -> Result<()> {
    bench.keep_record(name, "cache")?;
    simulation::keep_baseline(name, baseline, sources)
}

pub fn instances(bench: &Bench, library: &str) -> Result<()> {
    let sources = sources_in(&ck::path(INSTANCES)?.join(library), "device_")?;
    compare(
        bench,
        &format!("the `{library}` library, {} sources", sources.len()),
        &sources,
        &instance_flags(bench)?,
    )
    .map(drop)
}

pub fn fmha_64(bench: &Bench) -> Result<()> {
    fmha(
        bench,
        "FMHA forward, head size 64",
        &["--api", "fwd", "--receipt", "2", "--optdim", "64"],
        "fmha_fwd_d64_fp16",
        32,
    )
}

pub fn fmha_128(bench: &Bench) -> Result<()> {
    fmha(
        bench,
        "FMHA forward, head size 128",
        &["--api", "fwd", "--receipt", "2", "--optdim", "128"],
        "fmha_fwd_d128_fp16",
        32,
    )
}

pub fn fmha_backward(bench: &Bench) -> Result<()> {
    fmha(
        bench,
        "FMHA backward, head size 64",
        &["--api", "bwd", "--receipt", "2", "--optdim", "64"],
        "fmha_bwd_d64_fp16",
        8,
    )
}

/// The first `count` of flash-attention's sources whose names start with `prefix`.
fn fmha(bench: &Bench, workload: &str, options: &[&str], prefix: &str, count: usize) -> Result<()> {
    let mut generator = bench.command("python3");
    generator.arg("-B").arg(ck::path(FMHA)?.join("generate.py"));
    bench.run(generator.args(["--targets", "gfx942", "--output_dir", "fmha"]).args(options))?;
    let sources = sources_in(&bench.path("fmha"), prefix)?;
    ensure!(sources.len() >= count, "the generator wrote only {} sources named {prefix}*", sources.len());
    let mut flags =
        ck::flags("-DCK_TILE_USE_WMMA=0 -DCK_TILE_FMHA_FWD_FAST_EXP2=1 -fgpu-flush-denormals-to-zero -w")?;
    flags.push(format!("-I{}", ck::path(FMHA)?.display()));
    compare(bench, &format!("{workload}, {count} sources"), &sources[..count], &flags).map(drop)
}

fn sources_in(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let mut sources = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    sources.retain(|path| {
        path.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with(prefix) && name.ends_with(".cpp"))
    });
    sources.sort();
    Ok(sources)
}

/// The shards in order, and then the caller.
fn shards(bench: &Bench, template: &str, count: usize) -> Result<Vec<PathBuf>> {
    let name = format!("{}s", template.rsplit('/').next().unwrap_or(template));
    let mut command = bench.wavekiln()?;
    command.args(["shard", "--name", &name, "--shards", &count.to_string(), "--out", "shards", "--template"]);
    Ok(bench
        .run(command.arg(ck::path(INSTANCES)?.join(format!("{template}.in"))))?
        .lines()
        .map(|path| bench.path(path))
        .collect())
}

fn instance_flags(bench: &Bench) -> Result<Vec<String>> {
    bench.write("include/ck/config.h", "#pragma once\n")?;
    let types = ["INT8", "FP8", "BF8", "FP16", "BF16", "FP32", "FP64"]
        .map(|name| format!("-DCK_ENABLE_{name}"))
        .join(" ");
    let mut flags = ck::flags(&format!(
        "{types} -DCK_TILE_USE_WMMA=0 -DCK_USE_XDL -DCK_USE_GFX94 -DCK_USE_FNUZ_FP8 -fPIC -w"
    ))?;
    flags.extend(
        [bench.path("include"), ck::path("library/include")?].map(|folder| format!("-I{}", folder.display())),
    );
    Ok(flags)
}

/// Returns the baseline's measure.
fn compare(bench: &Bench, workload: &str, sources: &[PathBuf], flags: &[String]) -> Result<Measure> {
    let command = [ck::compiler(&["gfx942"])?, flags.to_vec()].concat();
    let mut ninja = format!(
        "rule hip\n  command = {} -c $in -o $out\n",
        shlex::try_join(command.iter().map(String::as_str))?
    );
    ninja += "  description = $out\nrule archive\n  command = llvm-ar qcsD $out $in\n";
    for (index, source) in sources.iter().enumerate() {
        ninja += &format!("build {index}.o: hip {}\n", source.display().to_string().replace(' ', "$ "));
    }
    ninja += &format!(
        "build plain.a: archive {}\n",
        (0..sources.len()).map(|index| format!("{index}.o ")).collect::<String>()
    );
    bench.write("build.ninja", ninja)?;

    let mut ours = bench.wavekiln()?;
    let ours = bench.time(
        ours.args(["lib", "--arch", "gfx942", "--out", "ours.a", &bench.jobs])
            .args(sources)
            .arg("--")
            .args(flags),
    )?;
    let baseline = bench.time(bench.command("ninja").arg(&bench.jobs))?;
    print_row(workload, baseline, ours);
    bench.compare(workload, "plain.a", "ours.a")?;
    Ok(baseline)
}
