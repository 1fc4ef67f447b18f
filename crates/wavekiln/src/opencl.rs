//! `wavekiln opencl`: a code object and its assembly text for each OpenCL source and target.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use batch::{Cause, Route};
use engine::{Goal, Mode, Roots, Task};
use toolchain::{
    Search, Source,
    opencl::{Compiled, Compiler},
};

use crate::{
    console::{Console, count},
    options::{ArchOption, RocmOption, RunOptions, given},
    session::Session,
};

/// Those of rocrtst's own build.
const DEFAULT_TARGETS: &str = "gfx803,gfx900";
const DEFAULT_VERSION: &str = "-cl-std=CL2.0";

#[derive(clap::Args)]
pub struct Args {
    /// OpenCL sources. `NAME_kernel.cl` and `NAME.cl` give `ARCH/NAME_ARCH.hsaco` and `.asm`
    #[arg(value_name = "FILE", required = true)]
    sources: Vec<PathBuf>,
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(flatten)]
    arch: ArchOption,
    /// The language version, such as `1.2`, `CL3.0` or `CLC++2021` [default: 2.0]
    #[arg(long, env = "OPENCL_VER", value_name = "VERSION")]
    cl_std: Option<String>,
    /// The folder that holds `clang` [default: ROCm's own, then the one on PATH]
    #[arg(long, env = "LLVM_DIR", value_name = "DIR", hide_env_values = true)]
    llvm_dir: Option<String>,
    /// The folder of the device libraries [default: where ROCm or the distribution keeps them]
    #[arg(long, env = "OCL_BITCODE_DIR", value_name = "DIR", hide_env_values = true)]
    bitcode_dir: Option<String>,
    #[command(flatten)]
    rocm: RocmOption,
    /// Compiler and linker flags
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let sources = by_name(&args.sources)?;
    let targets = args.arch.given()?.map_or_else(|| Target::parse_list(DEFAULT_TARGETS), Ok)?;
    let compiler = Compiler::find(&Search {
        rocm: args.rocm.given(),
        compiler: given(&args.llvm_dir).map(|folder| folder.join("clang")),
        device_libraries: given(&args.bitcode_dir),
    })?;
    let version = args.cl_std.iter().filter(|version| !version.is_empty()).map(|version| {
        let prefix = if version.starts_with(|c: char| c.is_ascii_digit()) { "CL" } else { "" };
        format!("-cl-std={prefix}{version}")
    });
    let flags = Vec::from_iter(version.chain(args.flags.iter().cloned()));

    Session::start(&args.run, compiler.add_roots(Roots::default())?, Console::new(false))?.run(|session| {
        let sources =
            sources.iter().map(|(name, path)| (name, Source::File(path.to_path_buf()), &targets[..]));
        let written =
            compile(session, &compiler, &flags, &Vec::from_iter(sources), |_, name, target, compiled| {
                let arch = target.file_name();
                let path = |ending| args.out.join(&arch).join(format!("{name}_{arch}.{ending}"));
                session.engine.publish(&compiled.assembly, &path("asm"), Mode::Plain)?;
                Ok(session.engine.publish(&compiled.code_object, &path("hsaco"), Mode::Plain)?)
            })?;
        Ok(format!("{} in {}", count(written.len(), "code object"), args.out.display()))
    })
}

/// Compiles each source for its targets, and hands each result to `then` with the source's tag. The language version
/// is 2.0 unless the flags give another.
pub fn compile<Tag: Sync, R: Send>(
    session: &Session,
    compiler: &Compiler,
    flags: &[String],
    sources: &[(Tag, Source, &[Target])],
    then: impl Fn(&Task, &Tag, &Target, Compiled) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (task, flags) = (session.engine.task(), [&[DEFAULT_VERSION.to_owned()], flags].concat());
    let targets = Vec::from_iter(BTreeSet::from_iter(sources.iter().flat_map(|(.., targets)| *targets)));
    let pipelines = task.map(&targets, |target| compiler.pipeline(&task, target, &flags));
    let pipelines = pipelines.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut goals = Vec::new();
    for pipeline in &pipelines {
        session.console.line_once(&pipeline.warnings);
        let own = sources.iter().filter(|(.., targets)| targets.contains(&pipeline.target));
        goals.extend(own.map(|(tag, source, _)| Goal {
            label: pipeline.label(source),
            units: 1,
            estimate: 0.2,
            work: (tag, source, pipeline),
        }));
    }
    if session.only_plans {
        session.routes.add(goals.iter().map(|goal| (goal.label.clone(), Route::alone(Cause::OpenCl))));
    }
    session.reach(&goals, |task, (tag, source, pipeline)| {
        let compiled = pipeline.compile(task, source, &pipelines[0])?;
        session.show_compiler_log(&compiled.warnings);
        then(task, tag, &pipeline.target, compiled)
    })
}

/// The sources, by the name that their outputs get.
fn by_name(sources: &[PathBuf]) -> Result<BTreeMap<&str, &Path>> {
    let mut named = BTreeMap::new();
    for source in sources {
        ensure!(
            fs_err::metadata(source)?.is_file(),
            "`{}` is not a file; name the sources",
            source.display()
        );
        let stem = source.file_stem().and_then(|stem| stem.to_str());
        let stem = stem.with_context(|| format!("`{}` is not valid UTF-8; rename it", source.display()))?;
        let name = stem.strip_suffix("_kernel").unwrap_or(stem);
        if let Some(other) = named.insert(name, source.as_path())
            && fs_err::canonicalize(other)? != fs_err::canonicalize(source)?
        {
            bail!(
                "`{}` and `{}` would both give `{name}_ARCH.hsaco`; rename one, or build them into different folders",
                other.display(),
                source.display()
            );
        }
    }
    Ok(named)
}
