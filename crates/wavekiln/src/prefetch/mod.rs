//! `wavekiln prefetch`: patches the objects of a CMake target that was built with `--save-temps`.

mod cmake;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use amdgpu::{Target, prefetch::Patch};
use anyhow::{Context, Result, ensure};
use engine::{Mode, Roots, write_if_changed};
use toolchain::saved_temps::{Patched, Patcher};

use self::cmake::Build;
use crate::{
    console::{self, Console, count},
    options::{RunOptions, ToolchainOptions, given},
    session::Session,
};

const HEADER: &str = include_str!("../../assets/inst_prefetch.hpp");

#[derive(clap::Args)]
pub struct Args {
    /// CMake's build folder
    #[arg(long, value_name = "DIR", required_unless_present = "print_header")]
    build_dir: Option<PathBuf>,
    /// The CMake target whose objects are patched
    #[arg(long, value_name = "NAME", required_unless_present = "print_header")]
    target: Option<String>,
    /// Only patch, as a PRE_LINK command must; do not build before and link after
    #[arg(long)]
    skip_build_round1: bool,
    /// Print the sites, and patch nothing
    #[arg(long)]
    dry_run: bool,
    /// Only the sites with this label
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// Only the code for this GPU [default: every gfx12 target]
    #[arg(long, value_name = "GPU")]
    objdump_mcpu: Option<String>,
    /// The clang beside this program is the assembler; the program itself is not run
    #[arg(long, value_name = "PATH")]
    objdump_path: Option<String>,
    /// An empty name writes no log [default: prefetch_patch_TARGET.log in the build folder]
    #[arg(long, value_name = "FILE")]
    log_file: Option<String>,
    /// Write the annotated assembly text and the patched code objects to prefetch_patch_TARGET/
    #[arg(long)]
    dump_intermediates: bool,
    /// Print a C++ header that emits the markers, for a CK that has none
    #[arg(long)]
    print_header: bool,
    // CK's script accepts and ignores these two.
    #[arg(long, hide = true)]
    source: Option<String>,
    #[arg(long, hide = true)]
    bundler_path: Option<String>,
    #[command(flatten)]
    toolchain: ToolchainOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let (Some(folder), Some(target), false) = (&args.build_dir, &args.target, args.print_header) else {
        return Ok(std::io::stdout().write_all(HEADER.as_bytes())?);
    };
    anyhow::ensure!(!args.run.plan, "this command compiles no source; `--dry-run` shows what it would patch");
    let build = Build { folder: &fs_err::canonicalize(folder)?, target, jobs: args.run.job_count() };
    let mut log = String::new();
    let result = build_and_patch(args, &build, &mut log);
    log.extend(result.as_ref().err().map(|error| format!("error: {error:#}\n")));
    let default = || Some(build.folder.join(format!("prefetch_patch_{target}.log")));
    let path = if args.log_file.is_some() { given(&args.log_file) } else { default() };
    let logged = path.map_or(Ok(()), |path| {
        fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
        fs_err::write(path, log)
    });
    result.and(logged.map_err(Into::into))
}

fn build_and_patch(args: &Args, build: &Build, log: &mut String) -> Result<()> {
    let only =
        args.objdump_mcpu.as_deref().filter(|name| !name.is_empty()).map(str::parse::<Target>).transpose()?;
    let patcher = Patcher {
        clang: &assembler(args)?,
        label: args.label.as_deref(),
        processor: only.as_ref().map(Target::processor),
    };
    if !args.skip_build_round1 {
        build.run()?;
    }
    let objects = build.objects()?;
    // Every object is worked out before any is replaced, so that an error leaves the build as it was.
    let results = Session::start(&args.run, patcher.add_roots(Roots::default())?, Console::new(true))?
        .run_quietly(|session| {
            let task = session.engine.task();
            let results =
                task.map(&objects, |object| patcher.patch(&task, object, &build.folders_around(object)));
            Ok(results.into_iter().collect::<Result<Vec<_>, _>>()?)
        })?;
    let parts = || results.iter().flat_map(|patched| &patched.parts);
    if let Some(only) = &only {
        ensure!(
            parts().next().is_some(),
            "`{}` has no gfx12 code for `{only}`; correct `--objdump-mcpu` or leave it out",
            build.target
        );
    }

    let (mut listing, mut changed) = (String::new(), 0);
    for (object, patched) in objects.iter().zip(&results) {
        let name = object.strip_prefix(build.folder).unwrap_or(object);
        for part in &patched.parts {
            let place = format!("{} for {}", name.display(), part.target);
            listing.extend(part.patches.iter().map(|patch| format!("{place}: {patch}\n")));
            for warning in part.patches.iter().filter_map(Patch::warning) {
                tell(log, &format!("warning: {place}: {warning}"));
            }
        }
        if args.dump_intermediates {
            dump(&build.folder.join(format!("prefetch_patch_{}", build.target)).join(name), patched)?;
        }
        if let Some(contents) = patched.object.as_ref().filter(|_| !args.dry_run) {
            build.replace(object, contents)?;
            changed += 1;
        }
    }
    *log += &listing;
    if changed > 0 && !args.skip_build_round1 {
        build.run()?;
    }
    std::io::stdout().write_all(listing.as_bytes())?;
    let sites = count(parts().map(|part| part.patches.len()).sum(), "prefetch site");
    tell(log, &format!("{sites} in {}; {changed} changed", count(objects.len(), "object")));
    Ok(())
}

fn tell(log: &mut String, line: &str) {
    console::print(line);
    log.extend([line, "\n"]);
}

fn assembler(args: &Args) -> Result<PathBuf> {
    let mut search = args.toolchain.search();
    let beside_objdump = given(&args.objdump_path).map(|path| path.with_file_name("clang"));
    search.compiler = search.compiler.or(beside_objdump.filter(|path| path.is_file()));
    search.compiler(search.rocm().ok().as_deref()).context("an assembler is needed to measure the code")
}

fn dump(folder: &Path, patched: &Patched) -> Result<()> {
    for part in &patched.parts {
        let path = |ending| folder.join(format!("{}.{ending}", part.target.file_name()));
        write_if_changed(&path("s"), part.annotated.bytes()?, Mode::Plain)?;
        write_if_changed(&path("hsaco"), &part.code_object, Mode::Plain)?;
    }
    Ok(())
}
