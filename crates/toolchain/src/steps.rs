//! Single steps of the driver, for recipes that put code objects together themselves.

use amdgpu::{Target, bundle::Format};
use engine::{Action, Blob, Cost, Digest, Task};

use crate::{
    Error, Result, batch, driver, early_inline,
    job::Job,
    pass::{Input, OUTPUT, Pass},
    passes::{Device, Passes},
    pipeline, rocm,
    unit::short_hash,
};

/// An input that always exists, which shows where the real ones belong.
const INPUT: &str = "/dev/null";

/// What the driver does with one command, where that is a single job, such as assembling or linking.
pub struct Step {
    job: Job,
}

impl Step {
    /// `command` starts with the driver's absolute path, and names no input.
    pub fn new(task: &Task, command: &[String]) -> Result<Self> {
        let jobs = driver::ask(task, &[command, &[INPUT.to_owned()]].concat())?.jobs;
        match <[Job; 1]>::try_from(jobs) {
            Ok([job]) if job.has(INPUT) => Ok(Self { job }),
            _ => Err(Error::Unsupported(format!("`{}` is not a single step of clang's", command.join(" ")))),
        }
    }

    /// `inputs` are the arguments that name the action's inputs.
    pub fn action(&self, kind: &'static str, subject: &str, inputs: &[&str], estimate: Cost) -> Action {
        self.job.clone().replacing(INPUT, inputs).action(kind, subject, estimate)
    }

    /// Of the command, the program and its libraries.
    pub fn digest(&self, task: &Task) -> Result<Digest> {
        Ok(task.key(&self.action("", "", &[], Cost::default()))?.digest())
    }
}

/// Compiles generated HIP for one target, and leaves room to edit the object before it is linked.
pub struct DeviceCompiler {
    passes: Passes,
    /// Its flags let sources share a front end.
    can_share: bool,
    /// Of the HIP that the driver found: major and minor.
    pub hip_version: Option<(u32, u32)>,
}

impl DeviceCompiler {
    /// `command` starts with the driver's absolute path, asks for device code only, and names no target or file.
    pub fn new(task: &Task, command: &[String], target: &Target) -> Result<Self> {
        let rest =
            [&format!("--offload-arch={target}"), "-c", "-x", "hip", INPUT, "-o", OUTPUT].map(String::from);
        let mut answer = driver::ask(task, &[command, &rest].concat())?;
        let can_share = !early_inline::is_kept_at_a_cost(&mut answer, false)
            && answer.jobs.iter().all(|job| pipeline::obstacle(job).is_none());
        let passes =
            Passes::recognise(&answer.jobs, Format::Plain, false).filter(|passes| passes.devices.len() == 1);
        let unknown = || {
            Error::Unsupported(format!(
                "`{}` compiles device code in steps that wavekiln does not know",
                command[0]
            ))
        };
        let hip_version = answer.rocm.as_deref().and_then(rocm::hip_version);
        Ok(Self { passes: passes.ok_or_else(unknown)?, can_share, hip_version })
    }

    fn device(&self) -> &Device {
        &self.passes.devices[0]
    }

    /// Of everything that decides the code, apart from the source and its headers.
    pub fn digest(&self, task: &Task) -> Result<Digest> {
        Ok(self.passes.key(task, "device compiler", &input("", Blob::new(""), Cost::default()))?.digest())
    }

    /// Returns a relocatable object.
    pub fn compile(&self, task: &Task, name: &str, source: Blob, estimate: Cost) -> Result<Blob> {
        let Device { compile, target, .. } = self.device();
        let pass = Pass { input: &input(name, source, estimate), job: compile, target: Some(target) };
        Ok(pass.run(task)?.file(OUTPUT)?.clone())
    }

    /// For a source that is several units in a row, each given by its name and kernels. Returns the relocatable objects
    /// that they would have had by themselves, or `None` for those that have to be compiled so.
    pub fn compile_apart(
        &self,
        task: &Task,
        name: &str,
        source: Blob,
        estimate: Cost,
        units: &[(&str, Vec<String>)],
    ) -> Result<Vec<Option<Blob>>> {
        let attempt = || batch::compile_apart(task, self.device(), &input(name, source, estimate), units);
        match self.can_share.then(attempt) {
            Some(Err(error)) if error.is_command_failure() => Ok(vec![None; units.len()]),
            other => other.unwrap_or(Ok(vec![None; units.len()])),
        }
    }

    pub fn link(&self, task: &Task, name: &str, objects: Vec<Blob>) -> Result<Blob> {
        Ok(self.device().link(task, name, objects)?.file(crate::pass::OUTPUT)?.clone())
    }
}

fn input(name: &str, source: Blob, estimate: Cost) -> Input {
    let path = "kernels.hip".to_owned();
    Input {
        subject: name.to_owned(),
        files: vec![(path.clone(), source)],
        path,
        cuid: short_hash(name),
        estimate,
    }
}
