//! The plain compile, as the driver's own jobs with each of them cached.

pub mod chain;
pub mod early_inline;
pub mod passes;

use amdgpu::bundle::Format;
use chain::Chain;
use engine::Task;
use passes::{Object, Passes};
use toolchain::{
    Error, Result, driver,
    pass::{Input, OUTPUT},
    rocm,
};

use crate::{CodeChanges, Flags};

pub(crate) enum Pipeline {
    Passes(Passes),
    Chain(Chain),
}

/// What one set of flags makes the compiler do.
pub(crate) struct Setup {
    pub pipeline: Pipeline,
    /// For the user, once.
    pub notes: Vec<String>,
}

impl Setup {
    pub fn new(task: &Task, driver: &[String], flags: &Flags, changes: CodeChanges) -> Result<Self> {
        let mut command = driver.to_vec();
        command.extend(flags.targets.iter().map(|target| format!("--offload-arch={target}")));
        command.extend(flags.args.iter().cloned());
        command.extend(["-c", "-x", "hip", "/dev/null", "-o", OUTPUT].map(String::from));
        let mut answer = driver::ask(task, &command)?;
        if answer.jobs.iter().any(|job| job.has("-fgpu-rdc")) {
            let message = "`-fgpu-rdc` leaves device code to be linked later, which wavekiln does not do; build without it";
            return Err(Error::Unsupported(message.to_owned()));
        }
        driver::check_code_object_version(&answer.jobs, &flags.targets)?;

        let mut notes = Vec::from_iter(answer.warnings.lines().map(String::from));
        if early_inline::is_kept_at_a_cost(&mut answer, changes.drop_early_inline) {
            notes.push(early_inline::NOTE.to_owned());
        }
        let format = rocm::compressed_format(answer.rocm.as_deref().and_then(rocm::hip_version));
        let pipeline = match Passes::recognise(&answer.jobs, format, changes.prefetch) {
            Some(passes) if flags.device_only => {
                Pipeline::Passes(Passes { host: None, format: Format::Plain, ..passes })
            }
            Some(passes) => Pipeline::Passes(passes),
            None if flags.device_only => {
                let args = [&flags.args[..], &["--offload-device-only".to_owned()]].concat();
                return Self::new(
                    task,
                    driver,
                    &Flags { args, device_only: false, ..flags.clone() },
                    changes,
                );
            }
            None => Pipeline::Chain(Chain::new(answer.jobs, format, changes.prefetch)?),
        };
        Ok(Self { pipeline, notes })
    }

    pub fn compile_alone(&self, task: &Task, input: &Input) -> Result<Object> {
        match &self.pipeline {
            Pipeline::Passes(passes) => passes.compile(task, input),
            Pipeline::Chain(chain) => Ok(chain.compile(task, input)?.0),
        }
    }
}
