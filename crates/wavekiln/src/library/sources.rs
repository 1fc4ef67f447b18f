//! The units of a library: from paths, response files and compile commands.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use batch::{Flags, Unit};
use engine::Roots;
use toolchain::{BASE_ROOT, Source};

use crate::text_file;

/// For a list of sources or of compile commands.
pub(super) const MAX_MEGABYTES: u64 = 2048;

pub const TARGET_OPTIONS: [&str; 3] = ["--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch="];

/// A source with the flags that are its own.
pub struct Entry {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub compiler: Option<PathBuf>,
    /// Its own command compiles it as HIP.
    pub is_hip: bool,
}

impl Entry {
    pub fn bare(path: PathBuf) -> Self {
        Self { path, args: Vec::new(), compiler: None, is_hip: true }
    }
}

/// `@FILE` stands for the paths in that file: one on each line, or quoted as for a shell.
pub fn from_arguments(arguments: &[String]) -> Result<Vec<Entry>> {
    let mut paths = Vec::new();
    for argument in arguments {
        let Some(file) = argument.strip_prefix('@') else {
            paths.push(argument.clone());
            continue;
        };
        for line in text_file::read(file.as_ref(), MAX_MEGABYTES)?.lines().map(str::trim) {
            let words =
                if Path::new(line).is_file() { Some(vec![line.to_owned()]) } else { shlex::split(line) };
            paths.extend(
                words.with_context(|| format!("`{file}` has a quote that is not closed, in `{line}`"))?,
            );
        }
    }
    Ok(paths.into_iter().map(|path| Entry::bare(path.into())).collect())
}

/// What all the units of one library have in common.
pub struct Common<'a> {
    pub args: &'a [String],
    /// They take the place of those in any flags.
    pub targets: Option<Vec<Target>>,
    pub product: String,
    pub roots: &'a Roots,
}

pub fn units(entries: &[Entry], common: &Common) -> Result<Vec<Unit>> {
    let mut all_flags = HashMap::<Vec<String>, Arc<Flags>>::new();
    let (mut units, mut seen, mut counts) = (Vec::new(), HashSet::new(), HashMap::<_, usize>::new());
    for entry in entries {
        ensure!(entry.path.is_file(), "the source `{}` does not exist", entry.path.display());
        let args = [&entry.args, common.args].concat();
        let rooted = common.roots.rooted(&entry.path)?;
        if !seen.insert((rooted.clone(), args.clone())) {
            continue;
        }
        if !all_flags.contains_key(&args) {
            all_flags.insert(
                args.clone(),
                Arc::new(flags(&args, common).with_context(|| format!("`{}`", entry.path.display()))?),
            );
        }
        let name = rooted
            .strip_prefix(&format!("{}/", Roots::link_name(BASE_ROOT)))
            .or(rooted.strip_prefix(&Roots::link_name("")));
        let name = name.unwrap_or(&rooted).to_owned();
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let name = if *count == 1 { name } else { format!("{name} ({count})") };
        units.push(Unit {
            name,
            source: Source::File(entry.path.clone()),
            flags: all_flags[&args].clone(),
            affinity: Vec::new(),
        });
    }
    Ok(units)
}

fn flags(args: &[String], common: &Common) -> Result<Flags> {
    let listed =
        |arg: &String| TARGET_OPTIONS.iter().find_map(|option| Some(arg.strip_prefix(option)?.to_owned()));
    let own: Vec<_> = args.iter().filter_map(listed).collect();
    let targets = match &common.targets {
        Some(targets) => targets.clone(),
        None if own.is_empty() => bail!("no GPU target given; name one or more, as in `--arch gfx942`"),
        None => Target::parse_list(&own.join(","))?,
    };
    // Flags for the link come in the same list.
    let args = args
        .iter()
        .filter(|arg| listed(arg).is_none())
        .cloned()
        .chain(["-Qunused-arguments".to_owned()])
        .collect();
    Ok(Flags { args, targets, product: common.product.clone(), ..Flags::default() })
}
