//! Compile commands, as a compilation database has them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::sources::{Entry, MAX_MEGABYTES};
use crate::text_file;

#[derive(serde::Deserialize)]
pub struct CompileCommand {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
    output: Option<String>,
}

/// Options whose value is a path, which in a compile command starts at that command's own folder.
const PATH_OPTIONS: [&str; 12] = [
    "-L",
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

const FORWARDING_OPTIONS: [&str; 5] = ["-Xclang", "-mllvm", "-Xlinker", "-Xarch_host", "-Xarch_device"];

fn read_response_file(path: &Path) -> Result<Vec<String>> {
    shlex::split(&text_file::read(path, MAX_MEGABYTES)?)
        .with_context(|| format!("`{}` has a quote that is not closed", path.display()))
}

pub fn load(path: &Path) -> Result<Vec<CompileCommand>> {
    let path = if path.is_dir() { path.join("compile_commands.json") } else { path.to_owned() };
    serde_json::from_str(&text_file::read(&path, MAX_MEGABYTES)?)
        .with_context(|| format!("`{}` is not a compilation database", path.display()))
}

pub fn entries(path: &Path, only: &[glob::Pattern]) -> Result<Vec<Entry>> {
    let mut commands = load(path)?;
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
    /// For a command that runs now, with its source last, as CMake writes them.
    pub fn of_words(words: Vec<String>) -> Result<Self> {
        let file = words.last().context("the command is empty")?.into();
        Ok(Self {
            directory: std::env::current_dir()?,
            file,
            command: None,
            arguments: Some(words),
            output: None,
        })
    }

    /// Whether it may write a file whose path has this part. It is far quicker to tell than [`Self::path_after`].
    pub fn mentions(&self, part: &str) -> bool {
        self.command.iter().chain(self.arguments.iter().flatten()).any(|text| text.contains(part))
    }

    fn words(&self) -> Result<Vec<String>> {
        let words =
            self.arguments.clone().or_else(|| shlex::split(&with_quoted_output(self.command.as_ref()?)));
        let expand = |word: String| match word.strip_prefix('@') {
            Some(file) => read_response_file(&self.directory.join(file)),
            None => Ok(vec![word]),
        };
        let words = words.context("it is missing, or a quote is not closed")?.into_iter().map(expand);
        Ok(words.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The value of an option that the compiler takes as a path.
    pub fn path_after(&self, option: &str) -> Option<PathBuf> {
        let words = self.words().ok()?;
        Some(self.directory.join(words.get(words.iter().rposition(|word| word == option)? + 1)?))
    }

    pub fn entry(&self) -> Result<Entry> {
        let mut words = self.words()?.into_iter();
        let compiler = words.next().context("it is empty")?;
        let (path, mut args, mut is_hip) = (self.directory.join(&self.file), Vec::new(), false);
        while let Some(word) = words.next() {
            match word.as_str() {
                "-c" | "-MD" | "-MMD" | "-MP" | "--" => {}
                "-x" => is_hip = words.next().is_some_and(|language| language == "hip"),
                "-xhip" => is_hip = true,
                "-o" | "-MF" | "-MT" | "-MQ" => drop(words.next()),
                option if FORWARDING_OPTIONS.contains(&option) => {
                    args.extend([word].into_iter().chain(words.next()))
                }
                _ if self.directory.join(&word) == path => {}
                _ => args.push(word),
            }
        }
        is_hip |= path.extension().is_some_and(|ending| ending == "hip") || compiler.ends_with("hipcc");
        let compiler = if compiler.contains('/') { self.directory.join(compiler) } else { compiler.into() };
        Ok(Entry { path, args: anchor_paths(args, &self.directory)?, compiler: Some(compiler), is_hip })
    }
}

/// For Ninja, CMake leaves an object's path without quotes, spaces and all.
fn with_quoted_output(command: &str) -> String {
    let next = if command.contains(".o -x hip -c ") { " -x hip -c " } else { " -c " };
    let parts = command.rsplit_once(" -o ").and_then(|(before, rest)| Some((before, rest.split_once(next)?)));
    match parts {
        Some((before, (object, after))) if object.contains("CMakeFiles/") && !object.starts_with('"') => {
            format!("{before} -o {}{next}{after}", shlex::try_quote(object).unwrap_or_default())
        }
        _ => command.to_owned(),
    }
}

/// Makes the paths in compiler flags start at `folder`.
pub fn anchor_paths(flags: Vec<String>, folder: &Path) -> Result<Vec<String>> {
    let (mut words, mut anchored) = (flags.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let option =
            PATH_OPTIONS.iter().find(|option| word.starts_with(**option) && !word.starts_with("-include-"));
        let Some(option) = option else {
            let forwarded = FORWARDING_OPTIONS.contains(&word.as_str()).then(|| words.next()).flatten();
            anchored.extend([word].into_iter().chain(forwarded));
            continue;
        };
        let value =
            Some(word[option.len()..].to_owned()).filter(|value| !value.is_empty()).or_else(|| words.next());
        let value = value.with_context(|| format!("`{option}` has no value"))?;
        // A forced include that is not in the folder comes from the search path.
        let place = Some(folder.join(&value)).filter(|place| *option != "-include" || place.exists());
        anchored.push(format!("{option}{}", place.map_or(value, |place| place.display().to_string())));
    }
    Ok(anchored)
}
