//! What one set of flags makes the compiler do, and whether sources may be batched under them.

use std::path::PathBuf;

use amdgpu::Target;
use engine::{Roots, Task};

use crate::{
    CodeChanges, Error, Flags, Result,
    chain::Chain,
    driver, early_inline,
    headers::SEARCH_OPTIONS,
    job::Job,
    pass::{Input, OUTPUT},
    passes::{Object, Passes},
    rocm,
    source::Include,
};

/// Compiler arguments, by how they start, under which a batch could not give what a compile alone gives.
const UNBATCHABLE: [(&[&str], &str); 6] = [
    (&["-debug-info-kind="], "debug information describes a whole file"),
    (
        &["-fsanitize=", "-fprofile-", "-fcoverage-mapping", "-coverage-"],
        "instrumentation has state for each file",
    ),
    (&["-Rpass", "-opt-record-file", "-ftime-", "-stats-file"], "the compiler's reports are about one file"),
    (
        &["-fpass-plugin=", "-plugin", "-load", "-fembed-", "-hipstdpar", "--hipstdpar"],
        "a compiler extension sees the whole file",
    ),
    (&["-flto", "-mlink-builtin-bitcode-postopt"], "code is linked after the front end"),
    (&["-include-pch", "-fmodule-file", "-fmodules"], "precompiled headers and modules are in use"),
];

pub(crate) enum Pipeline {
    Passes(Passes),
    Chain(Chain),
}

pub(crate) struct Setup {
    pub pipeline: Pipeline,
    /// Why each source must be compiled alone.
    pub obstacle: Option<String>,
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
        check_code_object_version(&answer.jobs, &flags.targets)?;

        let mut notes = Vec::from_iter(answer.warnings.lines().map(String::from));
        let mut obstacle = answer.jobs.iter().find_map(obstacle);
        if early_inline::is_kept_at_a_cost(&mut answer, changes.drop_early_inline) {
            notes.push(early_inline::NOTE.to_owned());
            obstacle = Some("`-amdgpu-early-inline-all` would change its kernels in a batch".to_owned());
        }
        let format = rocm::compressed_format(answer.rocm.as_deref().and_then(rocm::hip_version));
        let pipeline = match Passes::recognise(&answer.jobs, format, changes.prefetch) {
            Some(passes) => Pipeline::Passes(Passes { device_only: flags.device_only, ..passes }),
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
        if !matches!(pipeline, Pipeline::Passes(Passes { host: Some(_), .. })) {
            obstacle = Some(
                "with these flags the compiler does not run one host pass and one for each target".to_owned(),
            );
        }
        Ok(Self { pipeline, obstacle, notes })
    }

    /// The file that the search path gives for `include`.
    pub fn find_header(&self, include: &Include, roots: &Roots) -> Option<PathBuf> {
        let Pipeline::Passes(Passes { host: Some(job), .. }) = &self.pipeline else { return None };
        let folders =
            SEARCH_OPTIONS[usize::from(!include.quoted)..].iter().flat_map(|options| job.values(options));
        folders.filter_map(|folder| Some(roots.real(folder)?.join(&include.name))).find(|file| file.is_file())
    }

    pub fn compile_alone(&self, task: &Task, input: &Input) -> Result<Object> {
        match &self.pipeline {
            Pipeline::Passes(passes) => passes.compile(task, input),
            Pipeline::Chain(chain) => Ok(chain.compile(task, input)?.0),
        }
    }
}

pub(crate) fn obstacle(job: &Job) -> Option<String> {
    if !job.is_compiler() {
        return None;
    }
    // The back end learns of this only from a source, never from IR.
    if job.has("-ffp-contract=fast") {
        return Some("`-ffp-contract=fast` does not reach the back end of a batch".to_owned());
    }
    UNBATCHABLE
        .iter()
        .find_map(|(prefixes, reason)| Some(format!("with `{}`, {reason}", job.find(prefixes)?)))
}

/// Otherwise the back end crashes, after the whole front end has run.
pub(crate) fn check_code_object_version(jobs: &[Job], targets: &[Target]) -> Result<()> {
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
