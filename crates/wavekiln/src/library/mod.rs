//! `wavekiln lib`: any set of HIP sources as one static or shared library.

mod check;
pub mod compile_commands;
mod link;
mod sources;

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
};

use amdgpu::Target;
use anyhow::{Result, bail, ensure};
use batch::{Flags, Unit};
pub use compile_commands::anchor_paths;
use engine::Roots;
pub use link::Library;
pub use sources::{Common, Entry, TARGET_OPTIONS, units};
use toolchain::Toolchain;

use crate::{
    console::{Console, count},
    options::{ArchOption, BuildOptions},
    routes::Planned,
    session::Session,
};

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
    /// Also give this many sources the plain compile, and fail if a kernel or a host object differs
    #[arg(long, value_name = "N")]
    check: Option<usize>,
    #[command(flatten)]
    build: BuildOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let name = Library::at(&args.out)?;
    let mut entries = sources::from_arguments(&args.sources)?;
    if let Some(path) = &args.compile_commands {
        entries.extend(compile_commands::entries(path, &args.only)?);
    }
    ensure!(!entries.is_empty(), "the list of sources is empty");
    let mut search = args.build.toolchain.search();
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
    let roots = toolchain.add_roots(args.build.ck.add_root(Roots::default()))?;

    Session::start(&args.build.run, roots, Console::new(false))?.run(|session| {
        let lists = args.sources.iter().filter_map(|source| source.strip_prefix('@')).map(PathBuf::from);
        lists.chain(args.compile_commands.clone()).try_for_each(|list| session.engine.note_input(&list))?;
        let units = name.units(session, &entries, &args.build.flags, args.arch.given()?)?;
        let sources = count(units.len(), "source");
        let libraries = match args.split_by_arch {
            true => by_target(&units, |target| {
                args.out.with_file_name(format!("{}_{}{}", name.stem, target.file_name(), name.ending))
            }),
            false => vec![(args.out.clone(), units)],
        };
        let mut paths = Vec::new();
        for (path, units) in libraries {
            let (batching, flags) = (args.build.batch.batching(), &args.build.flags);
            match Library::at(&path)?.build(session, &toolchain, units, &batching, flags, args.check) {
                Err(error) if error.is::<Planned>() => {}
                built => built?,
            }
            paths.push(format!("`{}`", path.display()));
        }
        Ok(format!("{sources} in {}", paths.join(", ")))
    })
}

fn by_target(units: &[Unit], path: impl Fn(&Target) -> PathBuf) -> Vec<(PathBuf, Vec<Unit>)> {
    let library = |target: &Target| {
        let mut narrowed = HashMap::new();
        let narrow = |unit: &Unit| {
            let new = || Arc::new(Flags { targets: vec![target.clone()], ..Flags::clone(&unit.flags) });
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
