//! `wavekiln lib`: any set of HIP sources as one static or shared library.

mod check;
mod sources;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use engine::{Blob, Mode, Roots};
use toolchain::{Archiver, Flags, Linker, Source, Toolchain, Unit};

use crate::{
    console::{Console, count},
    options::{ArchOption, BatchOptions, CkOption, RunOptions, ToolchainOptions},
    session::Session,
    size,
};

/// Host code reaches its fat binaries with 32-bit offsets.
const LINK_REACH: u64 = 1 << 31;

#[derive(clap::Args)]
pub struct Args {
    /// HIP sources, or `@FILE` for a list of them
    #[arg(value_name = "SOURCE", required_unless_present = "compile_commands")]
    sources: Vec<String>,
    /// Take sources, each with its own flags, from a compilation database
    #[arg(long, value_name = "FILE")]
    compile_commands: Option<PathBuf>,
    /// Only the database's entries whose path, file name or output matches; may be repeated
    #[arg(long, value_name = "GLOB", requires = "compile_commands")]
    only: Vec<glob::Pattern>,
    /// The library, which ends in `.a` or `.so`
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    arch: ArchOption,
    /// Write one library for each target, as in `libx_gfx942.a`
    #[arg(long)]
    split_by_arch: bool,
    /// Also compile this many batched sources alone, and fail if any kernel differs
    #[arg(long, value_name = "N")]
    check: Option<usize>,
    #[command(flatten)]
    ck: CkOption,
    /// Compiler and linker flags
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
    #[command(flatten)]
    batch: BatchOptions,
    #[command(flatten)]
    toolchain: ToolchainOptions,
    #[command(flatten)]
    run: RunOptions,
}

/// A library's file name, taken apart.
struct Name<'a> {
    stem: &'a str,
    /// `.a`, `.so` or `.so.1`.
    ending: &'a str,
}

impl<'a> Name<'a> {
    fn of(path: &'a Path) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let at = name
            .rfind(".so.")
            .or([".a", ".so"].iter().find_map(|ending| Some(name.strip_suffix(ending)?.len())));
        let (stem, ending) = name
            .split_at(at.with_context(|| format!("`--out {}` must end in `.a` or `.so`", path.display()))?);
        Ok(Self { stem, ending })
    }

    fn is_shared(&self) -> bool {
        self.ending != ".a"
    }
}

pub fn run(args: &Args) -> Result<()> {
    let name = Name::of(&args.out)?;
    let mut entries = sources::from_arguments(&args.sources)?;
    if let Some(path) = &args.compile_commands {
        entries.extend(sources::from_compile_commands(path, &args.only)?);
    }
    ensure!(!entries.is_empty(), "the list of sources is empty");
    let mut search = args.toolchain.search();
    if search.compiler.is_none() {
        match Vec::from_iter(
            entries.iter().filter_map(|entry| entry.compiler.as_ref()).collect::<BTreeSet<_>>(),
        )[..]
        {
            [first, second, ..] => {
                bail!(
                    "the entries use both `{}` and `{}`; pick the HIP sources with `--only`",
                    first.display(),
                    second.display()
                )
            }
            ref compilers => search.compiler = compilers.first().copied().cloned(),
        }
    }
    let toolchain = Toolchain::find(&search)?;
    let ck = args.ck.given().and_then(|ck| std::path::absolute(ck).ok());
    let roots =
        toolchain.add_roots(ck.into_iter().fold(Roots::default(), |roots, ck| roots.with("ck", ck)))?;

    Session::start(&args.run, roots, Console::new(false))?.run(|session| {
        let flags = [&args.flags[..], &Vec::from_iter(name.is_shared().then(|| "-fPIC".to_owned()))].concat();
        let product = format!("{}{}", name.stem, name.ending);
        let common = sources::Common {
            args: &flags,
            targets: args.arch.given()?,
            product,
            roots: session.engine.roots(),
        };
        let units = sources::units(&entries, &common)?;
        let sources = count(units.len(), "source");
        let libraries = match args.split_by_arch {
            true => by_target(&units, |target| {
                args.out.with_file_name(format!("{}_{}{}", name.stem, target.file_name(), name.ending))
            }),
            false => vec![(args.out.clone(), units)],
        };
        let mut paths = Vec::new();
        for (path, units) in libraries {
            build(session, args, &toolchain, units, &path)?;
            paths.push(format!("`{}`", path.display()));
        }
        Ok(format!("{sources} in {}", paths.join(", ")))
    })
}

fn by_target(units: &[Unit], path: impl Fn(&Target) -> PathBuf) -> Vec<(PathBuf, Vec<Unit>)> {
    let library = |target: &Target| {
        let mut narrowed = HashMap::new();
        let narrow = |unit: &Unit| {
            let Flags { args, product, .. } = &*unit.flags;
            let new = || {
                Arc::new(Flags {
                    args: args.clone(),
                    targets: vec![target.clone()],
                    product: product.clone(),
                    ..Flags::default()
                })
            };
            Unit {
                flags: narrowed.entry(Arc::as_ptr(&unit.flags)).or_insert_with(new).clone(),
                ..unit.clone()
            }
        };
        (path(target), units.iter().filter(|unit| unit.flags.targets.contains(target)).map(narrow).collect())
    };
    units
        .iter()
        .flat_map(|unit| &unit.flags.targets)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(library)
        .collect()
}

fn build(session: &Session, args: &Args, toolchain: &Toolchain, units: Vec<Unit>, path: &Path) -> Result<()> {
    let member_name = |unit: &Unit| match &unit.source {
        Source::File(path) => format!("{}.o", path.file_name().unwrap_or_default().display()),
        Source::Generated { file_name, .. } => format!("{file_name}.o"),
    };
    let order: Vec<_> = units.iter().map(|unit| (unit.name.clone(), member_name(unit))).collect();
    let batches = session.plan(toolchain, units, &args.batch.batching())?;
    let objects = session.compile(&batches, |_, _, object| Ok(object.clone()))?;
    if let Some(wanted) = args.check {
        check::run(session, &batches, &objects, wanted)?;
    }
    let members: Vec<(String, Blob)> =
        order.into_iter().map(|(unit, member)| (member, objects[&unit].clone())).collect();

    let (task, name) = (session.engine.task(), Name::of(path)?);
    let file_name = format!("{}{}", name.stem, name.ending);
    if let Some(problem) = beyond_reach(&objects, LINK_REACH)? {
        ensure!(!name.is_shared(), "`{}` cannot be linked: {problem}", path.display());
        session.console.line(&format!("warning: no program can link all of `{}`: {problem}", path.display()));
    }
    let (library, mode) = if name.is_shared() {
        let mode = ["-shared", "-Xlinker", "-soname", "-Xlinker", &file_name].map(String::from);
        let objects: Vec<_> = members.into_iter().map(|(_, object)| object).collect();
        (
            Linker::new(&task, toolchain, &[&mode[..], &args.flags].concat())?
                .link(&task, &file_name, &objects)?,
            Mode::Executable,
        )
    } else {
        (Archiver::new(&task, toolchain)?.archive(&task, &file_name, &members)?, Mode::Plain)
    };
    session.engine.publish(&library, path, mode)?;
    Ok(())
}

/// What to tell the user if the objects' fat binaries add up to more than `reach`.
fn beyond_reach(objects: &HashMap<String, Blob>, reach: u64) -> Result<Option<String>> {
    if objects.values().map(|object| object.digest().size).sum::<u64>() < reach {
        return Ok(None);
    }
    let sizes =
        objects.iter().map(|(name, object)| Ok((amdgpu::edit::fat_binary_size(&object.bytes()?)?, name)));
    let mut sizes = sizes.collect::<Result<Vec<_>>>()?;
    sizes.sort_by(|a, b| b.cmp(a));
    let total: u64 = sizes.iter().map(|(size, _)| size).sum();
    let largest: String =
        sizes.iter().take(5).map(|(bytes, name)| format!("  {:>8}  {name}\n", size::show(*bytes))).collect();
    Ok((total >= reach).then(|| {
        format!(
            "its GPU code adds up to {}, and host code can reach only {}. The largest are:\n{largest}\
             hint: add `--offload-compress` to the flags, or pass `--split-by-arch`",
            size::show(total),
            size::show(reach)
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object_with_fat_binary_of(size: u64) -> Blob {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.s"), format!(".section .hip_fatbin,\"a\"\n.zero {size}\n"))
            .unwrap();
        assert!(
            std::process::Command::new("clang++")
                .args(["-c", "a.s"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        Blob::new(std::fs::read(folder.path().join("a.o")).unwrap())
    }

    #[test]
    fn fat_binaries_beyond_reach_are_reported_with_the_largest_first() {
        let objects = [("small.cpp", 1 << 10), ("large.cpp", 3 << 10)];
        let objects = objects.map(|(name, size)| (name.to_owned(), object_with_fat_binary_of(size))).into();
        assert_eq!(beyond_reach(&objects, (4 << 10) + 1).unwrap(), None);
        let problem = beyond_reach(&objects, 4 << 10).unwrap().unwrap();
        assert!(
            problem.contains("3.0 KB  large.cpp\n    1.0 KB  small.cpp")
                && problem.contains("--split-by-arch"),
            "{problem}"
        );
    }
}
