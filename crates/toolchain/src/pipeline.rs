//! What one set of flags makes the compiler do, and whether sources may be batched under them.

use std::path::PathBuf;

use amdgpu::Target;
use engine::{Roots, Task};

use crate::{
    CodeChanges, Error, Flags, Result,
    chain::Chain,
    driver,
    headers::SEARCH_OPTIONS,
    job::Job,
    pass::{Input, OUTPUT},
    passes::{Object, Passes},
    rocm,
    source::Include,
};

const EARLY_INLINE: [&str; 3] =
    ["-amdgpu-early-inline-all=true", "-amdgpu-early-inline-all=1", "-amdgpu-early-inline-all"];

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
        if keeps_costly_early_inline(&mut answer, changes.drop_early_inline) {
            notes.push(EARLY_INLINE_NOTE.to_owned());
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

pub(crate) const EARLY_INLINE_NOTE: &str = "note: `-mllvm -amdgpu-early-inline-all=true` makes this compiler 20 to 100 times slower on \
    large kernels, and rules out batching. AMD's own compiler ignores it. `--drop-early-inline` leaves it out, which changes the code.";

/// Takes the flag out of the jobs if `drop` allows. AMD's LLVM accepts it and does not run the pass, so there it stays.
pub(crate) fn keeps_costly_early_inline(answer: &mut driver::Answer, drop: bool) -> bool {
    let is_amds = answer.version.contains("AMD clang") || answer.version.contains("ROCm");
    let is_costly = !is_amds && answer.jobs.iter().any(|job| job.values(&["-mllvm"]).any(is_early_inline));
    if is_costly && drop {
        answer.jobs = std::mem::take(&mut answer.jobs).into_iter().map(without_early_inline).collect();
    }
    is_costly && !drop
}

fn is_early_inline(option: &str) -> bool {
    EARLY_INLINE.contains(&option)
        || option.strip_prefix('-').is_some_and(|option| EARLY_INLINE.contains(&option))
}

fn without_early_inline(mut job: Job) -> Job {
    while let Some(at) = job.args.windows(2).position(|pair| pair[0] == "-mllvm" && is_early_inline(&pair[1]))
    {
        job.args.drain(at..at + 2);
    }
    job.args.retain(|arg| !arg.strip_prefix("-plugin-opt=").is_some_and(is_early_inline));
    job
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
