//! Asks clang's driver which commands it would run, and remembers the answer until something that it looked at changes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use amdgpu::Target;
use engine::{Blob, Discovered, Key, Outputs, Task};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, job::Job};

/// The variables that clang's driver or hipcc read, by the start of their names.
const DRIVER_VARIABLES: [&str; 14] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "SOURCE_DATE_EPOCH",
    "CCC_",
    "CLANG_",
    "HIP",
    "HCC_",
    "ROCM_",
    "DEVICE_LIB_PATH",
];

#[derive(Serialize, Deserialize)]
struct Said {
    text: String,
    /// For each program, the shared libraries of LLVM's that it loads.
    libraries: BTreeMap<String, Vec<String>>,
}

pub struct Answer {
    /// Such as `AMD clang version 19.0.0git`.
    pub version: String,
    /// The ROCm that the driver found.
    pub rocm: Option<PathBuf>,
    pub warnings: String,
    pub jobs: Vec<Job>,
}

/// Everything that decides what the driver makes of `command`, apart from files.
pub fn key(task: &Task, kind: &str, command: &[String]) -> Result<Key> {
    let variables: BTreeMap<_, _> = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()))
        .filter(|(name, _)| DRIVER_VARIABLES.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    let key = Key::new(kind)
        .private()
        .with("the folder", std::env::current_dir()?.display())
        .with("the compiler", task.digest(&command[0])?)
        .with_all("the argument", command);
    Ok(variables.into_iter().fold(key, |key, (name, value)| key.with(format!("the variable {name}"), value)))
}

/// `command` starts with the driver's absolute path.
pub fn ask(task: &Task, command: &[String]) -> Result<Answer> {
    let outputs = task.memo(None, &key(task, "driver", command)?, |task| {
        let output =
            Command::new(&command[0]).args(["-###", "-v"]).args(&command[1..]).stdin(Stdio::null()).output();
        let output =
            output.map_err(|error| Error::Unsupported(format!("cannot run `{}`: {error}", command[0])))?;
        let text = String::from_utf8_lossy(&output.stderr).into_owned();
        let errors = diagnostics(&text, "error: ");
        if !output.status.success() || !errors.is_empty() {
            return Err(Error::Refused {
                compiler: command[0].clone(),
                log: if errors.is_empty() { text } else { errors },
            });
        }
        let programs = command_lines(&text).filter_map(|args| args.into_iter().next());
        let mut libraries = BTreeMap::new();
        for program in programs {
            if let std::collections::btree_map::Entry::Vacant(entry) = libraries.entry(program) {
                let found = llvm_libraries(task, entry.key())?;
                entry.insert(found);
            }
        }
        let said = Said { text, libraries };
        task.depend_on(&said.dependencies(command))?;
        Ok(Outputs::from_files([("said", Blob::new(serde_json::to_vec(&said)?))]))
    })?;
    let said: Said = serde_json::from_slice(&outputs.file("said")?.bytes()?)?;
    Ok(Answer {
        version: said.text.lines().find(|line| line.contains("clang version")).unwrap_or_default().to_owned(),
        rocm: said.rocm().map(PathBuf::from),
        warnings: diagnostics(&said.text, "warning: "),
        jobs: Job::from_command_lines(
            command_lines(&said.text).collect(),
            &said.libraries,
            task.engine().roots(),
        )?,
    })
}

/// Otherwise the back end crashes, after the whole front end has run.
pub fn check_code_object_version(jobs: &[Job], targets: &[Target]) -> Result<()> {
    const OPTION: &str = "-mcode-object-version=";
    let version: Option<u8> = jobs.iter().find_map(|job| job.find(&[OPTION])?[OPTION.len()..].parse().ok());
    match targets
        .iter()
        .find(|target| version.is_some_and(|version| version < target.min_code_object_version()))
    {
        Some(target) => {
            let needed = target.min_code_object_version();
            Err(Error::Unsupported(format!(
                "`{target}` needs code object version {needed}; pass `{OPTION}{needed}`"
            )))
        }
        None => Ok(()),
    }
}

impl Said {
    fn values<'a>(&'a self, label: &'a str) -> impl Iterator<Item = &'a str> {
        self.text.lines().filter_map(move |line| line.strip_prefix(label))
    }

    fn rocm(&self) -> Option<&str> {
        self.values("Found HIP installation: ").find_map(|value| Some(value.rsplit_once(", version")?.0))
    }

    fn dependencies(&self, command: &[String]) -> Discovered {
        let parent = |path: &str| Some(Path::new(path).parent()?.display().to_string());
        let mut probed: Vec<String> = self.values("Configuration file: ").map(String::from).collect();
        probed.extend(
            self.rocm().iter().flat_map(|rocm| {
                ["share/hip/version", "bin/.hipVersion"].map(|file| format!("{rocm}/{file}"))
            }),
        );
        probed.extend(self.libraries.keys().cloned());
        probed.extend(command.iter().filter_map(|arg| arg.strip_prefix('@')).map(String::from));
        // A new GCC or configuration file shows as a new name in one of these.
        let mut listed: Vec<String> =
            self.values("Found candidate GCC installation: ").filter_map(parent).collect();
        listed.extend(self.values("InstalledDir: ").map(String::from));
        for args in command_lines(&self.text) {
            let is_looked_up =
                |option: &str| ["-include", "-imacros", "-mlink-builtin-bitcode"].contains(&option);
            probed.extend(args.windows(2).filter(|pair| is_looked_up(&pair[0])).map(|pair| pair[1].clone()));
        }
        let absolute = |path: String| Some(std::path::absolute(path).ok()?.display().to_string());
        let (read, probed) =
            probed.into_iter().filter_map(absolute).partition(|path| Path::new(path).is_file());
        Discovered { read, probed, listed, ..Discovered::default() }
    }
}

/// Without the verbosity that made the driver say what it had found.
fn command_lines(text: &str) -> impl Iterator<Item = Vec<String>> {
    let is_verbosity =
        |arg: &String| ["-v", "-verbose", "--verbose", "--wrapper-verbose"].contains(&arg.as_str());
    let lines = text.lines().filter(|line| line.starts_with(" \"")).filter_map(shlex::split);
    lines.map(move |args| args.into_iter().filter(|arg| !is_verbosity(arg)).collect())
}

fn diagnostics(text: &str, severity: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with(" \"") && line.contains(severity));
    lines.map(|line| format!("{line}\n")).collect()
}

/// A distribution's clang is a small program in front of large libraries, which can be upgraded without it.
fn llvm_libraries(task: &Task, program: &str) -> Result<Vec<String>> {
    let Ok(digest) = task.digest(program) else { return Ok(Vec::new()) };
    let search_path = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let key = Key::new("libraries")
        .private()
        .with("the program", program)
        .with("its content", digest)
        .with("the path", search_path);
    let outputs = task.memo::<Error>(None, &key, |task| {
        // The loader prints its choices instead of running the program. A static one runs, and prints its version.
        let output = Command::new(program)
            .arg("--version")
            .env("LD_TRACE_LOADED_OBJECTS", "1")
            .stdin(Stdio::null())
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let loaded = text.lines().filter_map(|line| line.trim().split_once(" => "));
        let ours = loaded.filter(|(name, _)| {
            ["libLLVM", "libclang", "liblld"].iter().any(|start| name.starts_with(start))
        });
        let paths: Vec<String> =
            ours.filter_map(|(_, place)| Some(place.rsplit_once(" (")?.0.to_owned())).collect();
        // Hashing them is all that a cold build can do at first, so it takes every core.
        let depend =
            |path: &String| task.depend_on(&Discovered { read: vec![path.clone()], ..Discovered::default() });
        task.map(&paths, depend).into_iter().collect::<Result<(), _>>()?;
        Ok(Outputs { log: paths.join("\n"), ..Outputs::default() })
    })?;
    Ok(outputs.log.lines().map(String::from).collect())
}
