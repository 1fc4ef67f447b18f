//! Links host objects into programs and shared libraries, with the driver's own link command.

use std::{path::Path, sync::Arc};

use engine::{Blob, Cost, Discovered, Task};

use crate::{
    Error, Result, Toolchain, driver,
    headers::{DEPFILE, parse_depfile},
    job::Job,
    passes::OUTPUT,
};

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
        command.extend(["--driver-mode=g++", "--hip-link", "-fuse-ld=lld", "-Qunused-arguments", OBJECTS, "-o", OUTPUT].map(String::from));
        if !toolchain.rocm.starts_with("/usr") {
            command.extend(["-Xlinker", "-rpath", "-Xlinker"].map(String::from));
            command.push(toolchain.rocm.join("lib").display().to_string());
        }
        command.extend(flags.iter().cloned());
        let job = driver::ask(task, &command)?.jobs.pop().filter(|job| job.has(OBJECTS));
        let job = job.ok_or_else(|| Error::Unsupported("the compiler has no link step for these flags".to_owned()))?;
        let threads = job.program_name().contains("lld").then_some("--threads=1");
        let job = job.replacing(OBJECTS, &[format!("@{RESPONSE_FILE}")]).with(threads);
        Ok(Self { job: job.with([format!("--dependency-file={DEPFILE}")]) })
    }

    pub fn link(&self, task: &Task, name: &str, objects: &[Blob]) -> Result<Blob> {
        let size: u64 = objects.iter().map(|object| object.digest().size).sum();
        let estimate = Cost { seconds: 0.05 + size as f64 / 2e8, memory: (100 << 20) + 2 * size };
        let mut action = self.job.clone().action("link", name, estimate);
        let names: Vec<_> = (0..objects.len()).map(|index| format!("{index}.o")).collect();
        action.inputs.insert(RESPONSE_FILE.to_owned(), Blob::new(names.join("\n")));
        action.inputs.extend(names.into_iter().zip(objects.iter().cloned()));
        let folders = self.job.args.iter().filter_map(|arg| arg.strip_prefix("-L")).chain(self.job.values(&["-L"]));
        let folders: Vec<String> = folders.filter(|folder| !folder.is_empty()).map(String::from).collect();
        action.discover = Some(Arc::new(move |sandbox: &Path| {
            let read = parse_depfile(&fs_err::read_to_string(sandbox.join(DEPFILE))?);
            Ok(Discovered { probed: shadows(&read, &folders), read, ..Discovered::default() })
        }));
        Ok(task.run(&action)?.file(OUTPUT)?.clone())
    }
}

/// Where a new library would take the place of one that was read.
fn shadows(read: &[String], folders: &[String]) -> Vec<String> {
    let libraries = read.iter().filter_map(|path| path.rsplit('/').next()).filter(|name| name.starts_with("lib"));
    let stems = libraries.filter_map(|name| name.strip_suffix(".so").or(name.strip_suffix(".a")));
    stems.flat_map(|stem| folders.iter().flat_map(move |folder| ["so", "a"].map(|kind| format!("{folder}/{stem}.{kind}")))).collect()
}
