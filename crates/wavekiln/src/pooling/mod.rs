//! `wavekiln pooling`: CK Tile's pooling sweep, as one benchmark program for each kernel.

mod assets;
mod build;
mod config;
mod generator;
mod space;

use std::{io::Write, path::PathBuf};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use config::Config;
use space::{Datatype, Kernel};

use crate::{
    console::{self, Console},
    options::{self, ArchOption, BatchOptions, CkOption, RunOptions, ToolchainOptions},
};

/// The processors that the recipe builds pooling for.
const SUPPORTED: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1201"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    arch: ArchOption,
    /// Of fp8, fp16, bf16 and fp32
    #[arg(long, value_name = "LIST", default_value = "fp8,fp16,fp32")]
    datatype: Vec<String>,
    /// The JSON file of tiles and traits [default: 160 kernels for each datatype]
    #[arg(long, alias = "config_json", env = "POOLING_CONFIG_FILE", value_name = "FILE")]
    config: Option<String>,
    /// Only the programs whose names match; may be repeated
    #[arg(long, value_name = "GLOB")]
    only: Vec<glob::Pattern>,
    /// Print `kernel|tile|trait` lines, and build nothing
    #[arg(long)]
    list: bool,
    /// Programs go to its `bin` folder
    #[arg(short, long, value_name = "DIR", default_value = "build")]
    out: PathBuf,
    /// Use OCP's fp8 format [default: on with gfx950 or gfx1201, as in CK]
    #[arg(long, env = "CK_USE_OCP_FP8", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    ocp_fp8: Option<bool>,
    /// Write the harness, the default config and a generator, on which CK's own CMake recipe runs
    #[arg(long, value_name = "DIR", conflicts_with_all = ["list", "mode"])]
    export: Option<PathBuf>,
    /// With `--export`, replace files that have other content
    #[arg(long, requires = "export")]
    force: bool,
    #[command(flatten)]
    ck: CkOption,
    /// More compiler and linker flags
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
    #[command(flatten)]
    batch: BatchOptions,
    #[command(flatten)]
    toolchain: ToolchainOptions,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    generator: generator::Args,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(folder) = &args.export {
        return assets::export(folder, args.force);
    }
    let datatypes = datatypes(&args.datatype)?;
    let config = Config::load(options::given(&args.config).as_deref(), args.ck.given().as_deref())?;
    let explanations = Console::new(true);
    let enumerate = |datatype, targets: &[Target]| {
        let wave_sizes: Vec<_> = targets.iter().map(Target::wave_size).collect();
        space::enumerate(&config, datatype, &wave_sizes, |what, rule| {
            if args.run.explain {
                explanations.line_once(&format!("explain: {what}: removed, because {rule}"));
            }
        })
    };
    if let Some(folder) = &args.generator.working_path {
        let [datatype] = datatypes[..] else {
            bail!("the generator takes one datatype; pass it with `--datatype`")
        };
        return generator::run(&args.generator, folder, datatype, || enumerate(datatype, &[]));
    }

    let targets = if args.list {
        args.arch.given()?.map(supported).transpose()?
    } else {
        Some(supported(args.arch.required()?)?)
    };
    let targets = targets.unwrap_or_default();
    let spaces =
        datatypes.iter().map(|&datatype| enumerate(datatype, &targets)).collect::<Result<Vec<_>>>()?;
    let kernels = select(spaces.concat(), &args.only)?;
    if args.list {
        return Ok(std::io::stdout()
            .write_all(kernels.iter().map(Kernel::list_line).collect::<String>().as_bytes())?);
    }
    build::build(args, &targets, &spaces, &kernels)
}

fn datatypes(lists: &[String]) -> Result<Vec<Datatype>> {
    let mut datatypes = Vec::new();
    for name in
        lists.iter().flat_map(|list| list.split([',', ';', ' ', '"', '\''])).filter(|name| !name.is_empty())
    {
        let datatype = name.parse()?;
        datatypes.extend(Some(datatype).filter(|datatype| !datatypes.contains(datatype)));
    }
    ensure!(!datatypes.is_empty(), "`--datatype` is empty; name one or more of fp8, fp16, bf16 and fp32");
    Ok(datatypes)
}

fn supported(targets: Vec<Target>) -> Result<Vec<Target>> {
    let (kept, skipped): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|target| SUPPORTED.contains(&target.processor()));
    let skipped = skipped.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    ensure!(!kept.is_empty(), "the pooling sweep is not for {skipped}; it supports {}", SUPPORTED.join(", "));
    if !skipped.is_empty() {
        console::print(&format!(
            "warning: skipping {skipped}: the pooling sweep supports {}",
            SUPPORTED.join(", ")
        ));
    }
    Ok(kept)
}

fn select(mut kernels: Vec<Kernel>, patterns: &[glob::Pattern]) -> Result<Vec<Kernel>> {
    let programs: Vec<_> = kernels.iter().map(Kernel::program).collect();
    if let Some(pattern) =
        patterns.iter().find(|pattern| !programs.iter().any(|program| pattern.matches(program)))
    {
        let nearest = programs
            .iter()
            .min_by_key(|program| strsim::levenshtein(program, pattern.as_str()))
            .context("no kernels")?;
        bail!("`--only {pattern}` matches no program\nhint: it must match a whole name, such as `{nearest}`");
    }
    kernels.retain(|kernel| {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&kernel.program()))
    });
    Ok(kernels)
}
