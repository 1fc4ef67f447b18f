//! One of the driver's commands, made independent of where the trees are.

use std::{collections::BTreeMap, path::Path};

use engine::{Action, Cost, Roots};

use crate::{Result, headers::SEARCH_OPTIONS};

/// Beside those of the search path, the options whose value is a place, whether or not it exists.
const PATH_OPTIONS: [&str; 3] = ["-isysroot", "-resource-dir", "-L"];
/// Options whose value is text, even if a file of that name exists.
const TEXT_OPTIONS: [&str; 13] = [
    "-D",
    "-U",
    "-main-file-name",
    "-o",
    "-x",
    "-MT",
    "-dependency-file",
    "-dynamic-linker",
    "-rpath",
    "-soname",
    "-dumpdir",
    "-target-feature",
    "-dwarf-debug-flags",
];
const PREFIX_MAPS: [&str; 3] = ["-fmacro-prefix-map=", "-fdebug-prefix-map=", "-fcoverage-prefix-map="];
const WORKING_FOLDERS: [&str; 2] = ["-fdebug-compilation-dir=", "-fcoverage-compilation-dir="];

#[derive(Clone, Debug)]
pub struct Job {
    pub args: Vec<String>,
    /// The program's libraries. The files that the arguments name are in `files`.
    libraries: Vec<String>,
    files: Vec<String>,
    /// The paths that were changed, each with how the driver wrote it.
    spellings: Vec<(String, String)>,
}

impl Job {
    /// Puts paths in rooted form, and gives the files that the jobs hand to each other short, stable names.
    pub fn from_command_lines(
        mut lines: Vec<Vec<String>>,
        libraries: &BTreeMap<String, Vec<String>>,
        roots: &Roots,
    ) -> Result<Vec<Self>> {
        let (mut handed_on, mut spellings): (Vec<String>, _) = (Vec::new(), Vec::new());
        for path in lines.iter().rev().skip(1).rev().flat_map(|line| outputs(line)) {
            handed_on.push(stable_name(&path, &handed_on));
            spellings.extend(handed_on.last().map(|name| (name.clone(), path)));
        }
        // One path can be the start of another.
        spellings.sort_by_key(|(_, path): &(String, String)| std::cmp::Reverse(path.len()));
        for (name, path) in &spellings {
            lines
                .iter_mut()
                .flatten()
                .filter(|arg| arg.contains(path))
                .for_each(|arg| *arg = arg.replace(path, name));
        }
        let job = |line: Vec<String>| {
            let libraries = line.first().and_then(|program| libraries.get(program)).into_iter().flatten();
            let libraries = libraries.map(|path| roots.rooted(path)).collect::<Result<_, _>>()?;
            let mut job =
                Self { args: Vec::new(), libraries, files: Vec::new(), spellings: spellings.clone() };
            for arg in line {
                let rooted = job.root(arg.clone(), &handed_on, roots)?;
                job.spellings.extend((rooted != arg).then(|| (rooted.clone(), arg)));
                job.args.push(rooted);
            }
            if job.is_compiler() {
                job.hide_root_names(roots);
            }
            Ok(job)
        };
        lines.into_iter().map(job).collect()
    }

    fn root(&mut self, arg: String, handed_on: &[String], roots: &Roots) -> Result<String> {
        let option = self.args.last().map_or("", String::as_str);
        if TEXT_OPTIONS.contains(&option) || arg.is_empty() {
            return Ok(arg);
        }
        if SEARCH_OPTIONS.iter().chain([&&PATH_OPTIONS[..]]).any(|options| options.contains(&option)) {
            return Ok(roots.rooted(arg)?);
        }
        if let Some(folder) = arg.strip_prefix("-L").filter(|folder| !folder.is_empty()) {
            return Ok(format!("-L{}", roots.rooted(folder)?));
        }
        if let Some(option) = WORKING_FOLDERS.iter().find(|option| arg.starts_with(**option)) {
            return Ok(format!("{option}."));
        }
        if let Some((option, (old, new))) =
            PREFIX_MAPS.iter().find_map(|option| Some((option, arg.strip_prefix(option)?.split_once('=')?)))
        {
            let slash = if old.ends_with('/') && old.len() > 1 { "/" } else { "" };
            return Ok(if old.is_empty() {
                arg
            } else {
                format!("{option}{}{slash}={new}", roots.rooted(old)?)
            });
        }
        // Any other argument that names a file is taken to be read.
        let (prefix, value) = arg.split_at(if arg.starts_with('-') {
            arg.rfind('=').map_or(arg.len(), |at| at + 1)
        } else {
            0
        });
        let is_path = value.contains(['/', '.']) || matches!(option, "-include" | "-imacros");
        if !is_path || handed_on.iter().any(|name| name == value) || !Path::new(value).is_file() {
            return Ok(arg);
        }
        let rooted = roots.rooted(value)?;
        self.files.push(rooted.clone());
        Ok(format!("{prefix}{rooted}"))
    }

    /// `__FILE__` and debug information then show `src/a.cpp` and `ck/include/a.hpp`. The user's own maps come later,
    /// and win.
    fn hide_root_names(&mut self, roots: &Roots) {
        let mut maps = Vec::new();
        for name in roots.names() {
            let shown = if name == crate::rocm::BASE_ROOT { String::new() } else { format!("{name}/") };
            let link = Roots::link_name(name);
            maps.extend(
                PREFIX_MAPS[..2]
                    .iter()
                    .flat_map(|option| ["", "./"].map(|dot| format!("{option}{dot}{link}/={shown}"))),
            );
        }
        maps.sort();
        self.args.splice(2..2, maps);
    }

    /// How the compiler would have written `path` had it run in place. Build tools compare paths as text.
    pub fn spelling(&self, path: &str) -> Option<String> {
        let folder =
            |path: &str| path.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
        let as_folder = |path: &str| format!("{}/", path.trim_end_matches('/'));
        if let Some((_, original)) = self.spellings.iter().find(|(changed, _)| changed == path) {
            return Some(original.clone());
        }
        let prefixes = self.spellings.iter().map(|(changed, original)| match self.files.contains(changed) {
            true => (folder(changed), folder(original)),
            false => (as_folder(changed), as_folder(original)),
        });
        let (changed, original) = prefixes
            .filter(|(changed, _)| path.starts_with(changed))
            .max_by_key(|(changed, _)| changed.len())?;
        Some(format!("{original}{}", &path[changed.len()..]))
    }

    pub fn is_compiler(&self) -> bool {
        self.args.get(1).is_some_and(|arg| arg == "-cc1")
    }

    pub fn program_name(&self) -> &str {
        self.args.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
    }

    pub fn has(&self, arg: &str) -> bool {
        self.args.iter().any(|other| other == arg)
    }

    /// The first argument that starts with one of `prefixes`.
    pub fn find(&self, prefixes: &[&str]) -> Option<&str> {
        self.args.iter().map(String::as_str).find(|arg| prefixes.iter().any(|prefix| arg.starts_with(prefix)))
    }

    pub fn values<'a>(&'a self, options: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.args.windows(2).filter(|pair| options.contains(&pair[0].as_str())).map(|pair| pair[1].as_str())
    }

    pub fn value(&self, option: &str) -> Option<&str> {
        self.args
            .iter()
            .rposition(|arg| arg == option)
            .and_then(|at| self.args.get(at + 1))
            .map(String::as_str)
    }

    pub fn outputs(&self) -> Vec<String> {
        outputs(&self.args)
    }

    /// Adds arguments after those of the driver, but before a compiler's input.
    #[must_use]
    pub fn with(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let end = if self.is_compiler() { self.args.iter().rposition(|arg| arg == "-x") } else { None };
        let at = end.unwrap_or(self.args.len());
        self.args.splice(at..at, args.into_iter().map(Into::into));
        self
    }

    /// Removes the options, each with the value that follows it.
    #[must_use]
    pub fn without_options(mut self, options: &[&str]) -> Self {
        let mut is_value = false;
        self.args.retain(|arg| {
            let remove = is_value || options.contains(&arg.as_str());
            is_value = remove && !is_value;
            !remove
        });
        self
    }

    /// Removes the arguments that start with one of `prefixes`.
    #[must_use]
    pub fn without(mut self, prefixes: &[&str]) -> Self {
        self.args.retain(|arg| !prefixes.iter().any(|prefix| arg.starts_with(prefix)));
        self
    }

    #[must_use]
    pub fn replacing(mut self, old: &str, new: &[impl AsRef<str>]) -> Self {
        if let Some(at) = self.args.iter().rposition(|arg| arg == old) {
            self.args.splice(at..=at, new.iter().map(|arg| arg.as_ref().to_owned()));
        }
        self
    }

    #[must_use]
    pub fn writing(self, output: &str) -> Self {
        self.without_options(&["-o"]).with(["-o", output])
    }

    /// For a compiler, whose last arguments are `-x LANGUAGE FILE`.
    #[must_use]
    pub fn reading(mut self, language: &str, file: &str) -> Self {
        self.args.truncate(self.args.iter().rposition(|arg| arg == "-x").unwrap_or(self.args.len()));
        self.args.extend(["-x", language, file].map(String::from));
        let name = file.rsplit('/').next().unwrap_or(file);
        self.without_options(&["-main-file-name"]).with(["-main-file-name", name])
    }

    /// Another command, of a program in the same folder that loads the same libraries.
    pub fn sibling<'a>(&self, name: &str, args: impl IntoIterator<Item = &'a str>) -> Self {
        let program = Path::new(&self.args[0]).with_file_name(name).display().to_string();
        let mut job = self.clone();
        job.files.extend((program != self.args[0]).then(|| program.clone()));
        job.args = [program].into_iter().chain(args.into_iter().map(String::from)).collect();
        job
    }

    pub fn is_installed(&self, task: &engine::Task) -> bool {
        task.engine().roots().real(&self.args[0]).is_some_and(|program| program.is_file())
    }

    pub fn action(self, kind: &'static str, subject: impl Into<String>, estimate: Cost) -> Action {
        let mut reads = self.libraries.clone();
        reads.extend(
            self.files
                .iter()
                .filter(|file| self.args.iter().any(|arg| arg.ends_with(file.as_str())))
                .cloned(),
        );
        Action {
            kind,
            subject: subject.into(),
            outputs: self.outputs(),
            args: self.args,
            reads,
            estimate,
            ..Action::default()
        }
    }
}

fn outputs(args: &[String]) -> Vec<String> {
    let separate = args.windows(2).filter(|pair| pair[0] == "-o").map(|pair| pair[1].as_str());
    separate.chain(args.iter().filter_map(|arg| arg.strip_prefix("-output="))).map(String::from).collect()
}

/// `/tmp/a-gfx942-916add.o` becomes `a-gfx942.o`.
fn stable_name(path: &str, taken: &[String]) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let is_random = |part: &str| part.len() == 6 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem = stem.rsplit_once('-').filter(|(_, last)| is_random(last)).map_or(stem, |(stem, _)| stem);
    let mut name = format!("{stem}.{extension}");
    while taken.contains(&name) {
        name.insert(0, '_');
    }
    name
}
