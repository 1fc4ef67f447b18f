//! Builds one set both ways and finds the first difference.

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    Result, Route, Set,
    elf::{self, Object},
    plain::{self, ARCH, Plain, Store},
    process::{self, first_error, lossy},
    program,
};

/// wavekiln distrusts a file that changed just before it started.
const SETTLING_TIME: Duration = Duration::from_millis(15);
/// Emptying wavekiln's cache this often keeps a long run from filling the disk.
const SETS_PER_CACHE: usize = 500;
const PANIC_STATUS: i32 = 101;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The binary to test. Without one, only the plain side runs, which fills `plain_cache`.
    pub wavekiln: Option<PathBuf>,
    /// More options for `wavekiln lib`.
    pub arguments: Vec<String>,
    /// A folder that keeps the plain side's results between runs.
    pub plain_cache: Option<PathBuf>,
    /// Sets to compare at once. Zero means one.
    pub jobs: usize,
    pub stop_at_first: bool,
    /// A folder for the sets that differ.
    pub keep: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Status(String),
    Members(Vec<String>),
    Symbols { source: String, detail: String },
    Output(String),
    Kernels { source: String, detail: String },
    DeviceContents { source: String, detail: String },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(detail) => write!(f, "exit status: {detail}"),
            Self::Members(names) => write!(f, "the archive's members are {names:?}"),
            Self::Symbols { source, detail } => write!(f, "symbols of `{source}`: {detail}"),
            Self::Output(detail) => write!(f, "the program's output: {detail}"),
            Self::Kernels { source, detail } => write!(f, "kernels of `{source}`: {detail}"),
            Self::DeviceContents { source, detail } => write!(f, "code object of `{source}`: {detail}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// The plain side's first error, if the set is invalid.
    pub plain_error: Option<String>,
    pub difference: Option<Difference>,
    pub routes: Vec<Route>,
}

/// Compares sets one after another. It keeps one folder and one cache for all of them, because wavekiln
/// remembers the driver's answers by folder and flags.
pub struct Worker {
    wavekiln: Option<PathBuf>,
    arguments: Vec<String>,
    store: Option<Store>,
    scratch: TempDir,
    sets_done: usize,
}

impl Worker {
    pub fn new(options: &Options) -> Result<Self> {
        // wavekiln runs in another folder. A bare name is left for `PATH` to find.
        let locate = |path: &PathBuf| match path.components().count() {
            1 => Ok(path.clone()),
            _ => std::path::absolute(path),
        };
        Ok(Self {
            wavekiln: options.wavekiln.as_ref().map(locate).transpose()?,
            arguments: options.arguments.clone(),
            store: options.plain_cache.as_deref().map(Store::open).transpose()?,
            scratch: tempfile::Builder::new().prefix("differential").tempdir()?,
            sets_done: 0,
        })
    }

    pub fn compare(&mut self, set: &Set) -> Result<Outcome> {
        let (folder, cache) = (self.scratch.path().join("set"), self.scratch.path().join("cache"));
        remove(&folder)?;
        if self.sets_done.is_multiple_of(SETS_PER_CACHE) {
            remove(&cache)?;
        }
        self.sets_done += 1;
        set.write(&folder)?;
        let written = Instant::now();

        let plain = match &self.store {
            Some(store) => store.get_or_build(set, &folder)?,
            None => plain::build(set, &folder)?,
        };
        let plain_error = if let Plain::Failed(error) = &plain { Some(error.clone()) } else { None };
        let Some(wavekiln) = &self.wavekiln else {
            return Ok(Outcome { plain_error, difference: None, routes: Vec::new() });
        };

        thread::sleep(SETTLING_TIME.saturating_sub(written.elapsed()));
        let mut command = Command::new(wavekiln);
        command.current_dir(&folder).env("WAVEKILN_CACHE", cache).arg("lib").args(set.sources());
        command.args(["--arch", ARCH, "--out", "ours.a", "--explain"]);
        if !self.arguments.iter().any(|word| word.starts_with("-j") || word.starts_with("--jobs")) {
            command.arg("-j2");
        }
        let output = process::output(command.args(&self.arguments).arg("--").args(&set.flags))?;
        let log = lossy(&output.stderr);

        let status = |detail| Some(Difference::Status(detail));
        let difference = match (plain, output.status.code()) {
            (_, None | Some(PANIC_STATUS)) => status(format!("wavekiln crashed ({}): {log}", output.status)),
            (Plain::Built(objects), Some(0)) => {
                self.compare_archive(wavekiln, set, &objects, &fs::read(folder.join("ours.a"))?)?
            }
            (Plain::Built(_), _) => status(format!("only wavekiln fails: {}", first_error(&log))),
            (Plain::Failed(error), Some(0)) => status(format!("only the plain build fails: {error}")),
            (Plain::Failed(_), _) => None,
        };
        let routes = set.sources().map(|source| Route::read(&log, source)).collect();
        Ok(Outcome { plain_error, difference, routes })
    }

    fn compare_archive(
        &self,
        wavekiln: &Path,
        set: &Set,
        plain: &[Vec<u8>],
        archive: &[u8],
    ) -> Result<Option<Difference>> {
        let (names, ours): (Vec<_>, Vec<_>) = elf::members(archive)?.into_iter().unzip();
        if names != Vec::from_iter(set.sources().map(|source| format!("{source}.o"))) {
            return Ok(Some(Difference::Members(names)));
        }
        let mut pairs = Vec::new();
        for (index, source) in set.sources().enumerate() {
            if plain[index] != ours[index] {
                pairs.push((
                    index,
                    source.to_owned(),
                    Object::parse(&plain[index])?,
                    Object::parse(&ours[index])?,
                ));
            }
        }

        for (_, source, plain, ours) in &pairs {
            if let Some(detail) = first_unshared(&plain.global_symbols(), &ours.global_symbols()) {
                return Ok(Some(Difference::Symbols { source: source.clone(), detail }));
            }
        }
        if !pairs.iter().all(|(.., plain, ours)| plain.has_same_host_code(ours))
            && let Some(detail) = self.compare_programs(plain, &ours)?
        {
            return Ok(Some(Difference::Output(detail)));
        }
        // Object by object, since whole archives would hide a kernel that is in the wrong one.
        for (index, source, plain_object, our_object) in &pairs {
            let (index, source) = (*index, source.clone());
            if plain_object.has_device_code()
                && our_object.has_device_code()
                && let Some(detail) = self.compare_kernels(wavekiln, &plain[index], &ours[index])?
            {
                return Ok(Some(Difference::Kernels { source, detail }));
            }
            if let Some(detail) =
                first_unshared(&plain_object.device_contents(), &our_object.device_contents())
            {
                return Ok(Some(Difference::DeviceContents { source, detail }));
            }
        }
        // Last, so that a missing marker never hides a difference that says more.
        Ok(pairs.into_iter().find_map(|(_, source, plain, ours)| {
            let detail = first_unshared(&plain.unit_markers(), &ours.unit_markers())?;
            Some(Difference::Symbols { source, detail })
        }))
    }

    fn compare_programs(&self, plain: &[Vec<u8>], ours: &[Vec<u8>]) -> Result<Option<String>> {
        let plain = program::output(plain, self.scratch.path())?;
        let ours = program::output(ours, self.scratch.path())?;
        // Each output ends in its status, so neither can be a prefix of the other.
        let lines = plain.iter().zip(&ours).find(|(plain, ours)| plain != ours);
        Ok(lines.map(|(plain, ours)| format!("plain has `{plain}`, wavekiln `{ours}`")))
    }

    fn compare_kernels(&self, wavekiln: &Path, plain: &[u8], ours: &[u8]) -> Result<Option<String>> {
        let folder = self.scratch.path();
        fs::write(folder.join("plain.o"), plain)?;
        fs::write(folder.join("ours.o"), ours)?;
        let output =
            process::output(Command::new(wavekiln).current_dir(folder).args(["diff", "plain.o", "ours.o"]))?;
        match output.status.code() {
            Some(0) => Ok(None),
            Some(1) => Ok(Some(lossy(&output.stdout).lines().next().unwrap_or_default().into())),
            _ => Err(format!("`wavekiln diff` failed: {}", lossy(&output.stderr)).into()),
        }
    }
}

fn first_unshared(plain: &BTreeSet<String>, ours: &BTreeSet<String>) -> Option<String> {
    let item = plain.symmetric_difference(ours).next()?;
    Some(format!("only {} has {item}", if plain.contains(item) { "plain" } else { "wavekiln" }))
}

fn remove(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)
            .map_err(|error| format!("cannot remove `{}`: {error}", folder.display()))?;
    }
    Ok(())
}
