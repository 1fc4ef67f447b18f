//! `wavekiln pooling`: CK Tile's pooling sweep, as one benchmark program for each kernel.

mod assets;
mod config;
mod generator;
mod keywords;
mod sweep;

use std::{io::Write, path::PathBuf};

use amdgpu::Target;
use anyhow::{Result, bail, ensure};
use config::Config;
use engine::{Blob, Roots};
use keywords::Datatype;
use toolchain::{Source, Toolchain};

use crate::{
    ck,
    console::{self, Console, count},
    family::units::Build,
    names::{check_patterns, is_wanted},
    options::{self, ArchOption, BuildOptions},
    session::Session,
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
    /// Another folder for the programs
    #[arg(long, value_name = "DIR")]
    bin: Option<PathBuf>,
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
    build: BuildOptions,
    #[command(flatten)]
    generator: generator::Args,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(folder) = &args.export {
        return assets::export(folder, args.force);
    }
    let datatypes = datatypes(&args.datatype)?;
    let config = Config::load(options::given(&args.config).as_deref(), args.build.ck.given().as_deref())?;
    let explain = args.build.run.explain;
    if let Some(folder) = &args.generator.working_path {
        let [datatype] = datatypes[..] else {
            bail!("the generator takes one datatype; pass it with `--datatype`")
        };
        return generator::run(&args.generator, folder, datatype, config, explain);
    }

    let targets = if args.list { args.arch.given()? } else { Some(args.arch.required()?) };
    let targets = targets.map(supported).transpose()?.unwrap_or_default();
    let family = sweep::family(&datatypes, &config)?;
    let mut variants = sweep::variants(&family, &datatypes, &targets, explain)?;
    check_patterns(&args.only, variants.iter().map(|variant| variant.name.as_str()))?;
    if args.list {
        variants.retain(|variant| is_wanted(&args.only, &variant.name));
        return Ok(std::io::stdout().write_all(sweep::list(&family, variants.iter())?.as_bytes())?);
    }

    let ck = args.build.ck.with("include/ck_tile/ops/pooling.hpp")?;
    let toolchain = Toolchain::find(&args.build.toolchain.search())?;
    let mut wanted = variants.clone();
    wanted.retain(|variant| is_wanted(&args.only, &variant.name));
    if !args.build.run.plan {
        for &datatype in &datatypes {
            let folder = args.out.join(datatype.to_string());
            sweep::write_lists(&family, sweep::of_datatype(&variants, datatype), &folder)?;
            for variant in sweep::of_datatype(&wanted, datatype) {
                sweep::write_header(&family, &family.values(variant, None)?, &folder)?;
            }
        }
    }
    let roots = toolchain.add_roots(Roots::default().with("ck", &ck))?;
    Session::start(&args.build.run, roots, Console::new(false))?.run(|session| {
        config.path.iter().try_for_each(|path| session.engine.note_input(path))?;
        let mut flags = [ck::flags(&ck, &targets, args.ocp_fp8), args.build.flags.clone()].concat();
        let is_sweep = wanted.len() > 1;
        flags.extend(is_sweep.then(|| "-DPOOLING_HAS_SHARED_OBJECT".to_owned()));
        let build = Build {
            session,
            family: &family,
            variants: &wanted,
            targets: &targets,
            flags: &flags,
            headers: assets::HEADERS.map(|(name, text)| (name.to_owned(), Blob::new(text))).into(),
            batching: args.build.batch.batching(),
            folder: &args.out,
        };
        let (mut sources, mut support) = (build.render(true)?, Vec::new());
        if is_sweep {
            let (file_name, text) = (assets::SHARED.0.to_owned(), assets::SHARED.1.to_owned());
            support.push(("the harness".to_owned(), Source::Generated { file_name, text }));
        } else {
            // A compile of its own would read the same headers again.
            sources
                .iter_mut()
                .for_each(|source| source.text += &format!("#include \"{}\"\n", assets::HARNESS.0));
        }
        let bin = args.bin.clone().unwrap_or_else(|| args.out.join("bin"));
        let programs = build.programs(&toolchain, &sources, support, &bin)?;
        Ok(format!("{} in `{}`", count(programs.len(), "program"), bin.display()))
    })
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
