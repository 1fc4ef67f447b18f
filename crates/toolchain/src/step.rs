//! Single steps of the driver, for recipes that put code objects together themselves.

use engine::{Action, Cost, Digest, Task};

use crate::{Error, Result, driver, job::Job};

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
