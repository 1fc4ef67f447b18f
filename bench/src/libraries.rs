//! CK's instance libraries and FMHA's kernels.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{ck, library::Library, measure::Bench, simulation};

const INSTANCES: &str = "library/src/tensor_operation_instance/gpu";
const FMHA: &str = "example/ck_tile/01_fmha";

/// The first `count` of a light 2D convolution family's 16 shards and its caller.
pub fn light_shards(bench: &Bench, count: usize) -> Result<()> {
    let template = "grouped_conv2d_fwd_bias_bnorm_clamp/xdl/device_grouped_conv2d_fwd_bias_bn_clamp_xdl_nhwgc_gkyxc_nhwgk_f16_instance";
    ck_instances(bench, "gfx942", &shards(bench, template, 16)?[..count])
}

/// Shards 0 and 1 of four heavy 3D families.
pub fn heavy_shards(bench: &Bench) -> Result<()> {
    let mut sources = Vec::new();
    for variant in ["f16_mem_inter", "f16_mem_intra", "bf16_mem_inter", "bf16_mem_intra"] {
        let family = format!(
            "grouped_conv3d_fwd_bias_bnorm_clamp/xdl/mem/device_grouped_conv3d_fwd_bias_bn_clamp_xdl_ndhwgc_gkzyxc_ndhwgk_{variant}_instance"
        );
        sources.extend(shards(bench, &family, 20)?.into_iter().take(2));
    }
    ck_instances(bench, "gfx942", &sources)
}

/// Three whole families, each of three shards and a caller.
pub fn merged_shards(bench: &Bench) -> Result<()> {
    let family = |datatype| {
        let template = format!(
            "grouped_conv2d_fwd_bias_bnorm_clamp/xdl/merged_groups/device_grouped_conv2d_fwd_bias_bn_clamp_xdl_merged_groups_nhwgc_gkyxc_nhwgk_{datatype}_instance"
        );
        shards(bench, &template, 3)
    };
    ck_instances(bench, "gfx90a", &[family("f16")?, family("bf16")?, family("f32")?].concat())
}

pub fn softmax(bench: &Bench) -> Result<()> {
    bench.run(bench.command("cp").arg("-rL").arg(ck::path(INSTANCES)?.join("softmax")).arg("."))?;
    ck_instances(bench, "gfx942", &sources_in(&bench.path("softmax"), "device_")?)
}

pub fn fmha_split_kv(bench: &Bench) -> Result<()> {
    let library = fmha_library(bench, "gfx950", "fwd_splitkv", 64, 16)?;
    library.run()?;
    library.overlapping()
}

pub fn fmha(bench: &Bench, target: &'static str, api: &str, size: u32, count: usize) -> Result<()> {
    fmha_library(bench, target, api, size, count)?.run().map(drop)
}

/// The first `count` of flash-attention's fp16 sources for an API and a head size.
fn fmha_library<'a>(
    bench: &'a Bench,
    target: &'static str,
    api: &str,
    size: u32,
    count: usize,
) -> Result<Library<'a>> {
    let prefix = format!("fmha_{api}_d{size}_fp16");
    let mut generator = bench.command("python3");
    generator.arg("-B").arg(ck::path(FMHA)?.join("generate.py"));
    bench.run(generator.args([
        "--targets",
        target,
        "--output_dir",
        "fmha",
        "--api",
        api,
        "--receipt",
        "2",
        "--optdim",
        &size.to_string(),
    ]))?;
    let mut sources = sources_in(&bench.path("fmha"), &prefix)?;
    ensure!(sources.len() >= count, "the generator wrote only {} sources named {prefix}*", sources.len());
    let mut flags =
        ck::flags("-DCK_TILE_USE_WMMA=0 -DCK_TILE_FMHA_FWD_FAST_EXP2=1 -fgpu-flush-denormals-to-zero -w")?;
    flags.push(format!("-I{}", ck::path(FMHA)?.display()));
    sources.truncate(count);
    Ok(Library { bench, target, sources, flags, prefetch: false })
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

fn ck_instances(bench: &Bench, target: &'static str, sources: &[PathBuf]) -> Result<()> {
    bench.write("include/ck/config.h", "#pragma once\n")?;
    let types = ["INT8", "FP8", "BF8", "FP16", "BF16", "FP32", "FP64"]
        .map(|name| format!("-DCK_ENABLE_{name}"))
        .join(" ");
    let generation = if target == "gfx942" { "-DCK_USE_GFX94" } else { "" };
    let mut flags = ck::flags(&format!(
        "{types} {generation} -DCK_TILE_USE_WMMA=0 -DCK_USE_XDL -DCK_USE_FNUZ_FP8 -fPIC -w"
    ))?;
    flags.extend(
        [bench.path("include"), ck::path("library/include")?].map(|folder| format!("-I{}", folder.display())),
    );
    let baseline = Library { bench, target, sources: sources.to_vec(), flags, prefetch: false }.run()?;
    simulation::keep_baseline(bench.name, baseline, sources.len())
}
