//! `wavekiln tensile`, which takes TensileCreateLibrary's own arguments.

use std::{
    ffi::OsString,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use amdgpu::Target;
use anyhow::{Context, Result, anyhow, ensure};
use engine::Roots;
use tensile::{Embedding, Layout, Request, Summary, Targets, catalog::Format};

use crate::{
    console::{self, Console, count},
    options::{RunOptions, given, variable},
    session::Session,
};

#[derive(clap::Args)]
#[command(args_override_self = true, mut_arg("jobs", |jobs| jobs.value_parser(parse_jobs).allow_negative_numbers(true)))]
pub struct Args {
    /// The folder of logic files, which is searched recursively
    logic: PathBuf,
    /// The library goes to `library` in this folder
    output: PathBuf,
    #[arg(value_parser = ["HIP"])]
    runtime: String,
    /// GPU targets, separated by `;` or `_`, or `all`
    #[arg(long, visible_alias = "arch", value_name = "LIST", default_value = "all")]
    architecture: Targets,
    #[arg(long, value_name = "VERSION", default_value = "default", value_parser = ["default", "V4", "V5"])]
    code_object_version: String,
    #[arg(long, value_name = "FORMAT", default_value = "msgpack", value_parser = ["msgpack", "yaml"])]
    library_format: String,
    /// A version to record in the master catalogs
    #[arg(long, value_name = "TEXT")]
    version: Option<String>,
    /// Also write the library as the C++ source NAME.cpp
    #[arg(long, value_name = "NAME")]
    embed_library: Option<String>,
    /// The key under which the embedded library is found
    #[arg(long, value_name = "KEY", requires = "embed_library")]
    embed_library_key: Option<String>,
    /// Write only the list of files that a build would make
    #[arg(long)]
    generate_manifest_and_exit: bool,
    /// Only check that the files in the manifest exist
    #[arg(long)]
    verify_manifest: bool,
    /// Also write each kernel's source, to `build_tmp` in the output folder
    #[arg(long)]
    keep_build_tmp: bool,
    /// Do not warn when the assembler lacks something that Tensile expects
    #[arg(long)]
    ignore_asm_cap_cache: bool,
    /// Write and assemble every kernel as Tensile does, which is slower
    #[arg(long)]
    stock: bool,
    /// 0 shows no progress; 2 and 3 are `--explain`
    #[arg(short, long, value_name = "LEVEL", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=3))]
    verbose: u8,
    #[command(flatten)]
    layout: LayoutOptions,
    #[command(flatten)]
    tools: ToolOptions,
    #[command(flatten)]
    _without_effect: AlreadySo,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Layout")]
struct LayoutOptions {
    /// Put many kernels in each code object
    #[arg(long, overrides_with = "no_merge_files")]
    merge_files: bool,
    /// Give each kernel its own code object [default]
    #[arg(long)]
    no_merge_files: bool,
    /// Write a master catalog for each processor
    #[arg(long, overrides_with = "no_separate_architectures")]
    separate_architectures: bool,
    #[arg(long, hide = true)]
    no_separate_architectures: bool,
    /// Split the library into files that are loaded when first needed
    #[arg(long, overrides_with = "no_lazy_library_loading")]
    lazy_library_loading: bool,
    #[arg(long, hide = true)]
    no_lazy_library_loading: bool,
    /// With --merge-files this names only scratch files; without it, it is not supported
    #[arg(long, overrides_with = "no_short_file_names")]
    short_file_names: bool,
    #[arg(long, hide = true)]
    no_short_file_names: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tools")]
struct ToolOptions {
    /// Tensile's source tree
    #[arg(long, env = "TENSILE_DIR", value_name = "DIR", hide_env_values = true)]
    tensile: Option<String>,
    /// A Python with pyyaml and msgpack
    #[arg(
        long,
        env = "TENSILE_PYTHON",
        value_name = "PATH",
        default_value = "python3",
        hide_env_values = true
    )]
    python: PathBuf,
    /// The compiler for HIP kernels [default: amdclang++, or hipcc before Tensile 4.42]
    #[arg(long, value_name = "PATH")]
    cxx_compiler: Option<String>,
    /// Where that compiler is, if --cxx-compiler gives only its name
    #[arg(long, value_name = "PATH")]
    cmake_cxx_compiler: Option<String>,
    /// The clang that assembles and links [default: ROCm's own]
    #[arg(long, env = "TENSILE_ROCM_ASSEMBLER_PATH", value_name = "PATH", hide_env_values = true)]
    assembler: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Accepted, with nothing to change")]
struct AlreadySo {
    /// This machine's GPUs are never looked at
    #[arg(long)]
    no_enumerate: bool,
    /// No C is compiled
    #[arg(long, value_name = "PATH")]
    c_compiler: Option<String>,
    /// wavekiln reads and writes bundles itself
    #[arg(long, value_name = "PATH")]
    offload_bundler: Option<String>,
    /// It concerns only Tensile's former client, and no file of the library
    #[arg(long, alias = "no-library-print-debug")]
    library_print_debug: bool,
    /// Other numbers are not supported
    #[arg(long, value_name = "N", value_parser = ["1"])]
    num_merged_files: Option<String>,
}

/// For Tensile, any number below 1 means all cores.
fn parse_jobs(text: &str) -> Result<NonZeroUsize> {
    match usize::try_from(text.parse::<i64>()?).ok().and_then(NonZeroUsize::new) {
        Some(jobs) => Ok(jobs),
        None => Ok(std::thread::available_parallelism()?),
    }
}

impl LayoutOptions {
    fn layout(&self) -> Result<Layout> {
        let &Self { merge_files, separate_architectures, .. } = self;
        ensure!(
            merge_files || !self.short_file_names,
            "--short-file-names is not supported without --merge-files; add that, or leave it out"
        );
        if !self.lazy_library_loading {
            return Ok(Layout::Eager { merge_files, separate_architectures });
        }
        ensure!(
            merge_files && separate_architectures,
            "--lazy-library-loading needs --merge-files and --separate-architectures; add them"
        );
        Ok(Layout::Lazy)
    }
}

impl Args {
    fn request(&self) -> Result<Request> {
        let (tools, layout) = (&self.tools, self.layout.layout()?);
        let tensile = given(&tools.tensile)
            .context("cannot find Tensile; set TENSILE_DIR to its source tree, or pass `--tensile`")?;
        let compiler = given(&tools.cxx_compiler);
        let full_path = compiler.clone().filter(|compiler| compiler.components().count() > 1);
        let embedding =
            self.embed_library.clone().map(|name| Embedding { name, key: self.embed_library_key.clone() });
        Ok(Request {
            logic: self.logic.clone(),
            output: self.output.clone(),
            targets: self.architecture.clone(),
            layout,
            format: if self.library_format == "yaml" { Format::Yaml } else { Format::MessagePack },
            code_object_version: self.code_object_version.clone(),
            version: self.version.clone(),
            embedding,
            manifest_only: self.generate_manifest_and_exit,
            keep_sources: self.keep_build_tmp,
            ignore_capabilities: self.ignore_asm_cap_cache,
            stock: self.stock,
            package: tensile::find_package(&tensile)?,
            python: toolchain::find_program("Python", &tools.python, "name it with `--python`")?,
            rocm: variable("ROCM_PATH").unwrap_or("/opt/rocm".into()),
            compiler: full_path.or(given(&tools.cmake_cxx_compiler)).or(compiler),
            assembler: given(&tools.assembler),
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.verify_manifest {
        let files = tensile::verify_manifest(&args.output)?;
        console::print(&format!("the manifest's {} exist", count(files, "file")));
        return Ok(());
    }
    let request = args.request()?;
    let mut options = args.run.clone();
    options.explain |= args.verbose >= 2;
    let session =
        Session::start(&options, request.add_roots(Roots::default())?, Console::new(args.verbose == 0))?;
    session.run(|session| Ok(describe(&build(session, &request)?, &request)))
}

pub fn build(session: &Session, request: &Request) -> Result<Summary> {
    let warn = |warning: &str| session.console.line_once(&format!("warning: {warning}"));
    if session.only_plans {
        session.routes.add(tensile::routes(&session.engine, request, &warn)?);
        return Err(crate::routes::Planned.into());
    }
    tensile::build(&session.engine, request, &warn)
}

/// What the command would make of these arguments.
pub fn request_for(logic: &Path, output: &Path, targets: &[Target], options: &[String]) -> Result<Request> {
    let targets = Vec::from_iter(targets.iter().map(ToString::to_string)).join(";");
    let mut words = Vec::from_iter(["tensile", "--architecture", &targets].map(OsString::from));
    words.extend(options.iter().map(Into::into).chain([
        "--".into(),
        logic.into(),
        output.into(),
        "HIP".into(),
    ]));
    let matches =
        <Args as clap::Args>::augment_args(clap::Command::new("tensile")).try_get_matches_from(words);
    let first_line = |error: clap::Error| {
        anyhow!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    };
    <Args as clap::FromArgMatches>::from_arg_matches(&matches.map_err(first_line)?)?.request()
}

fn describe(summary: &Summary, request: &Request) -> String {
    let (files, library) = (count(summary.files, "file"), request.output.join("library"));
    if request.manifest_only {
        return format!("a manifest of {files} in {}", library.display());
    }
    let mut text = format!("{} in {files} in {}", count(summary.solutions, "solution"), library.display());
    if summary.kernels_written > 0 {
        text += &format!(" ({} written", count(summary.kernels_written, "assembly kernel"));
        for (number, what) in [
            (summary.kernels_checked, "checked the stock way"),
            (summary.kernels_not_understood, "left to the real assembler"),
        ] {
            if number > 0 {
                text += &format!(", {number} {what}");
            }
        }
        text += ")";
    }
    text
}
