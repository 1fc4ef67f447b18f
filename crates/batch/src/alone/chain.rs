//! Runs the driver's jobs as it listed them, each as a cached action. This serves every compile that does not have
//! the shape that [`super::passes`] knows, such as one with `--save-temps` or with the new offload driver.

use std::collections::BTreeMap;

use amdgpu::bundle::Format;
use engine::{Action, Blob, Task};

use toolchain::{
    Error, Result,
    headers::DEPFILE,
    job::Job,
    pass::{Input, OUTPUT, Pass},
    prefetch,
};

use super::passes::{Object, is_compressing};

/// What lld adds to its output's name for the file that `-save-temps` makes it write.
pub(crate) const RESOLUTION: &str = ".resolution.txt";

pub(crate) struct Chain {
    jobs: Vec<Job>,
    /// What `--offload-compress` should give.
    compressed: Format,
    prefetch: bool,
}

impl Chain {
    pub fn new(jobs: Vec<Job>, compressed: Format, prefetch: bool) -> Result<Self> {
        let prefetch = prefetch && prefetch::is_needed(&jobs);
        if prefetch && !prefetch::is_possible(&jobs) {
            return Err(prefetch::impossible());
        }
        Ok(Self { jobs, compressed, prefetch })
    }

    pub fn is_for_the_host_only(&self) -> bool {
        self.jobs.iter().all(|job| !job.has("-fcuda-is-device"))
    }

    /// Returns the last job's output, and the files that the others wrote.
    pub fn compile(&self, task: &Task, input: &Input) -> Result<(Object, BTreeMap<String, Blob>)> {
        let mut files: BTreeMap<String, Blob> = BTreeMap::new();
        let (mut log, mut depfiles, mut cached) = (String::new(), Vec::new(), true);
        for (index, job) in self.jobs.iter().enumerate() {
            let job = if index + 1 == self.jobs.len() { job.clone().writing(OUTPUT) } else { job.clone() };
            let reads_source =
                job.is_compiler() && job.args.last().is_some_and(|last| !files.contains_key(last));
            let action = |job: &Job| self.action(job, input, reads_source, &files);
            let mut outputs =
                if self.prefetch { prefetch::run(task, &job, action)? } else { task.run(&action(&job))? };
            depfiles.extend(outputs.files.remove(DEPFILE));
            if reads_source {
                files.extend(job.outputs().pop().zip(outputs.files.remove(OUTPUT)));
            }
            files.extend(outputs.files);
            log += &outputs.log;
            cached &= outputs.cached;
        }
        let blob = files
            .remove(OUTPUT)
            .ok_or_else(|| Error::Unsupported("with these flags the compiler writes no object".into()))?;
        Ok((Object { blob, log, depfiles, cached }, files))
    }

    fn action(&self, job: &Job, input: &Input, reads_source: bool, files: &BTreeMap<String, Blob>) -> Action {
        let target = job.value("-target-cpu").and_then(|processor| processor.parse().ok());
        let mut action = if reads_source {
            Pass { input, job, target: target.as_ref() }.action()
        } else {
            input.identify(job).action(
                "step",
                format!("{} of {}", job.outputs().join(" "), input.subject),
                input.estimate,
            )
        };
        if job.program_name() == "lld" && job.has("-save-temps") {
            action.outputs.extend(job.outputs().iter().map(|output| format!("{output}{RESOLUTION}")));
        }
        if is_compressing(job) && self.compressed != Format::Compressed3 {
            action.env.insert("COMPRESSED_BUNDLE_FORMAT_VERSION".to_owned(), "2".to_owned());
        }
        let mentioned =
            files.iter().filter(|(name, _)| job.args.iter().any(|arg| arg.contains(name.as_str())));
        action.inputs.extend(mentioned.map(|(name, blob)| (name.clone(), blob.clone())));
        action
    }
}
