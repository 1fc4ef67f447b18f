//! Runs the driver's jobs as it listed them, each as a cached action. This serves every compile that does not have
//! the shape that [`crate::passes`] knows, such as one with `--save-temps` or with the new offload driver.

use std::collections::BTreeMap;

use amdgpu::bundle::Format;
use engine::{Blob, Task};

use crate::{
    Error, Result,
    headers::DEPFILE,
    job::Job,
    pass::{Input, OUTPUT, Pass},
    passes::Object,
};

/// What lld adds to its output's name for the file that `-save-temps` makes it write.
pub(crate) const RESOLUTION: &str = ".resolution.txt";

/// Returns the last job's output, and the files that the others wrote.
pub(crate) fn compile(
    task: &Task,
    jobs: &[Job],
    input: &Input,
    compressed: Format,
) -> Result<(Object, BTreeMap<String, Blob>)> {
    let mut files: BTreeMap<String, Blob> = BTreeMap::new();
    let (mut log, mut depfiles, mut cached) = (String::new(), Vec::new(), true);
    for (index, job) in jobs.iter().enumerate() {
        let job = if index + 1 == jobs.len() { job.clone().writing(OUTPUT) } else { job.clone() };
        let reads_source = job.is_compiler() && job.args.last().is_some_and(|last| !files.contains_key(last));
        let target = job.value("-target-cpu").and_then(|processor| processor.parse().ok());
        let mut action = if reads_source {
            Pass { input, job: &job, target: target.as_ref() }.action()
        } else {
            input.identify(&job).action(
                "step",
                format!("{} of {}", job.outputs().join(" "), input.subject),
                input.estimate,
            )
        };
        if job.program_name() == "lld" && job.has("-save-temps") {
            action.outputs.extend(job.outputs().iter().map(|output| format!("{output}{RESOLUTION}")));
        }
        if job.has("--compress") && compressed != Format::Compressed3 {
            action.env.insert("COMPRESSED_BUNDLE_FORMAT_VERSION".to_owned(), "2".to_owned());
        }
        let mentioned =
            files.iter().filter(|(name, _)| job.args.iter().any(|arg| arg.contains(name.as_str())));
        action.inputs.extend(mentioned.map(|(name, blob)| (name.clone(), blob.clone())));
        let mut outputs = task.run(&action)?;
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
