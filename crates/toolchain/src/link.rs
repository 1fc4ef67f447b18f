//! Links host objects into programs and libraries, with the driver's own commands.

use std::{path::Path, sync::Arc};

use engine::{Action, Blob, Cost, Discovered, Placement, Task, parse_depfile};

use crate::{Error, Result, Toolchain, driver, headers::DEPFILE, job::Job, pass::OUTPUT};

/// An input that always exists, which shows where the objects belong.
const OBJECTS: &str = "/dev/null";
const RESPONSE_FILE: &str = "wk-objects";

pub struct Linker {
    job: Job,
}

impl Linker {
    /// `flags` are the driver's, such as `-shared` or `-lm`.
    pub fn new(task: &Task, toolchain: &Toolchain, flags: &[String]) -> Result<Self> {
        let mut command = toolchain.driver();
        if !toolchain.rocm.starts_with("/usr") {
            command.extend(["-Xlinker", "-rpath", "-Xlinker"].map(String::from));
            command.push(toolchain.rocm.join("lib").display().to_string());
        }
        let job = last_job(task, command, &["--driver-mode=g++", "--hip-link", "-fuse-ld=lld"], flags)?;
        let threads = job.program_name().contains("lld").then_some("--threads=1");
        Ok(Self { job: job.with(threads).with([format!("--dependency-file={DEPFILE}")]) })
    }

    pub fn link(&self, task: &Task, name: &str, objects: &[Blob]) -> Result<Blob> {
        let paths = objects.iter().enumerate().map(|(index, blob)| (format!("{index}.o"), blob.clone()));
        let mut action = with_objects(self.job.clone(), "link", name, paths.collect());
        let folders =
            self.job.args.iter().filter_map(|arg| arg.strip_prefix("-L")).chain(self.job.values(&["-L"]));
        let folders: Vec<String> = folders.filter(|folder| !folder.is_empty()).map(String::from).collect();
        // The linker opens the same libraries without any objects.
        action.placement = Placement::AfterScan(|scan| {
            scan.inputs = [(RESPONSE_FILE.to_owned(), Blob::new("--noinhibit-exec"))].into();
        });
        action.discover = Some(Arc::new(move |sandbox: &Path| {
            let read = parse_depfile(&fs_err::read_to_string(sandbox.join(DEPFILE))?);
            Ok(Discovered { probed: shadows(&read, &folders), read, ..Discovered::default() })
        }));
        Ok(task.run(&action)?.file(OUTPUT)?.clone())
    }
}

pub struct Archiver {
    job: Job,
}

impl Archiver {
    pub fn new(task: &Task, toolchain: &Toolchain) -> Result<Self> {
        let job = last_job(task, toolchain.driver(), &["--emit-static-lib"], &[])?;
        // Appending keeps members that have the same name.
        Ok(Self { job: job.replacing("rcsD", &["qcsD"]) })
    }

    /// `members` are file names with their contents.
    pub fn archive(&self, task: &Task, name: &str, members: &[(String, Blob)]) -> Result<Blob> {
        let paths =
            members.iter().enumerate().map(|(index, (name, blob))| (format!("{index}/{name}"), blob.clone()));
        let mut action = with_objects(self.job.clone(), "archive", name, paths.collect());
        action.outputs = vec![OUTPUT.to_owned()];
        Ok(task.run(&action)?.file(OUTPUT)?.clone())
    }
}

/// The driver's last job for `mode` and `flags`, reading its objects from a response file, since there may be
/// more than a command line holds.
fn last_job(task: &Task, mut command: Vec<String>, mode: &[&str], flags: &[String]) -> Result<Job> {
    command
        .extend(mode.iter().chain(&["-Qunused-arguments", OBJECTS, "-o", OUTPUT]).map(ToString::to_string));
    command.extend(flags.iter().cloned());
    let job = driver::ask(task, &command)?.jobs.pop().filter(|job| job.has(OBJECTS));
    let job =
        job.ok_or_else(|| Error::Unsupported("the compiler has no link step for these flags".to_owned()))?;
    Ok(job.replacing(OBJECTS, &[format!("@{RESPONSE_FILE}")]))
}

fn with_objects(job: Job, kind: &'static str, name: &str, objects: Vec<(String, Blob)>) -> Action {
    let size: u64 = objects.iter().map(|(_, object)| object.digest().size).sum();
    let mut action =
        job.action(kind, name, Cost { seconds: 0.05 + size as f64 / 2e8, memory: (100 << 20) + 2 * size });
    let quoted =
        objects.iter().map(|(path, _)| format!("\"{}\"\n", path.replace('\\', "\\\\").replace('"', "\\\"")));
    action.inputs.insert(RESPONSE_FILE.to_owned(), Blob::new(quoted.collect::<String>()));
    action.inputs.extend(objects);
    action
}

/// Where a new library would take the place of one that was read.
fn shadows(read: &[String], folders: &[String]) -> Vec<String> {
    let libraries =
        read.iter().filter_map(|path| path.rsplit('/').next()).filter(|name| name.starts_with("lib"));
    let stems = libraries.filter_map(|name| name.strip_suffix(".so").or(name.strip_suffix(".a")));
    stems
        .flat_map(|stem| {
            folders.iter().flat_map(move |folder| ["so", "a"].map(|kind| format!("{folder}/{stem}.{kind}")))
        })
        .collect()
}
