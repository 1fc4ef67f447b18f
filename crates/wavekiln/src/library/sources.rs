//! The units of a library: from the command line, response files and `compile_commands.json`.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use amdgpu::Target;
use anyhow::{Context, Result, bail, ensure};
use engine::Roots;
use toolchain::{BASE_ROOT, Flags, Source, Unit};

/// A source with the flags that are its own.
pub struct Entry {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub compiler: Option<PathBuf>,
}

#[derive(serde::Deserialize)]
struct CompileCommand {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
    output: Option<String>,
}

/// Options whose value is a path, which in a compile command starts at that command's own folder.
const PATH_OPTIONS: [&str; 11] = [
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "--sysroot=",
    "--rocm-path=",
    "--hip-path=",
    "--rocm-device-lib-path=",
    "--hip-device-lib-path=",
];

fn read_text(path: &Path) -> Result<String> {
    Ok(fs_err::read_to_string(path)?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn read_response_file(path: &Path) -> Result<Vec<String>> {
    shlex::split(&read_text(path)?)
        .with_context(|| format!("`{}` has a quote that is not closed", path.display()))
}

/// `@FILE` stands for the paths in that file: one on each line, or quoted as for a shell.
pub fn from_arguments(arguments: &[String]) -> Result<Vec<Entry>> {
    let mut paths = Vec::new();
    for argument in arguments {
        let Some(file) = argument.strip_prefix('@') else {
            paths.push(argument.clone());
            continue;
        };
        for line in read_text(file.as_ref())?.lines().map(str::trim) {
            let words =
                if Path::new(line).is_file() { Some(vec![line.to_owned()]) } else { shlex::split(line) };
            paths.extend(
                words.with_context(|| format!("`{file}` has a quote that is not closed, in `{line}`"))?,
            );
        }
    }
    Ok(paths.into_iter().map(|path| Entry { path: path.into(), args: Vec::new(), compiler: None }).collect())
}

pub fn from_compile_commands(path: &Path, only: &[glob::Pattern]) -> Result<Vec<Entry>> {
    let path = if path.is_dir() { path.join("compile_commands.json") } else { path.to_owned() };
    let mut commands: Vec<CompileCommand> = serde_json::from_str(&read_text(&path)?)
        .with_context(|| format!("`{}` is not a compilation database", path.display()))?;
    let matches = |pattern: &glob::Pattern, command: &CompileCommand| {
        let source = command.directory.join(&command.file);
        let names =
            [source.to_str(), source.file_name().and_then(|name| name.to_str()), command.output.as_deref()];
        names.into_iter().flatten().any(|name| pattern.matches(name))
    };
    if let Some(pattern) =
        only.iter().find(|pattern| !commands.iter().any(|command| matches(pattern, command)))
    {
        bail!(
            "`--only {pattern}` matches no source in `{}`\nhint: it must match a whole path or file name, as `*/gemm/*` does",
            path.display()
        );
    }
    commands.retain(|command| only.is_empty() || only.iter().any(|pattern| matches(pattern, command)));
    let entry = |command: &CompileCommand| {
        command.entry().with_context(|| {
            format!("`{}` has an unusable command for `{}`", path.display(), command.file.display())
        })
    };
    commands.iter().map(entry).collect()
}

impl CompileCommand {
    fn entry(&self) -> Result<Entry> {
        let words = self
            .arguments
            .clone()
            .or_else(|| shlex::split(self.command.as_ref()?))
            .context("it is missing, or a quote is not closed")?;
        let (compiler, words) = words.split_first().context("it is empty")?;
        let expand = |word: &String| {
            word.strip_prefix('@')
                .map_or(Ok(vec![word.clone()]), |file| read_response_file(&self.directory.join(file)))
        };
        let mut words = words.iter().map(expand).collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let (path, mut args) = (self.directory.join(&self.file), Vec::new());
        while let Some(word) = words.next() {
            match word.as_str() {
                "-c" | "-MD" | "-MMD" | "-MP" | "--" => {}
                "-o" | "-MF" | "-MT" | "-MQ" | "-x" => drop(words.next()),
                "-Xclang" | "-mllvm" | "-Xarch_host" | "-Xarch_device" => {
                    args.extend([word].into_iter().chain(words.next()))
                }
                _ if self.directory.join(&word) == path => {}
                _ => match PATH_OPTIONS
                    .iter()
                    .find(|option| word.starts_with(**option) && !word.starts_with("-include-"))
                {
                    Some(option) => {
                        let value = Some(word[option.len()..].to_owned())
                            .filter(|value| !value.is_empty())
                            .or_else(|| words.next());
                        let value = value.with_context(|| format!("`{option}` has no value"))?;
                        // A forced include that is not in the folder comes from the search path.
                        let place = Some(self.directory.join(&value))
                            .filter(|place| *option != "-include" || place.exists());
                        args.push(format!(
                            "{option}{}",
                            place.map_or(value, |place| place.display().to_string())
                        ));
                    }
                    None => args.push(word),
                },
            }
        }
        let compiler = if compiler.contains('/') { self.directory.join(compiler) } else { compiler.into() };
        Ok(Entry { path, args, compiler: Some(compiler) })
    }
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
    let listed = |arg: &String| {
        ["--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch="]
            .iter()
            .find_map(|option| Some(arg.strip_prefix(option)?.to_owned()))
    };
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
