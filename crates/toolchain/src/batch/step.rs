//! What the host and the device side of a batch have in common: the jobs around IR, and wavekiln's own steps on it.

use engine::{Action, Blob, Cost, Outputs, Roots, Task};
use serde::de::DeserializeOwned;

use crate::{
    Result,
    headers::SEARCH_OPTIONS,
    ir::{self, MODULE, OUT, PACKED_MODULE, REPLY, REQUEST, Request},
    job::Job,
    pass::OUTPUT,
    rocm::SELF_ROOT,
};

/// Beside the search path, the options that only the front end reads. Without them, the later steps stay cached when just a define changes.
const FRONT_END_OPTIONS: [&str; 9] = [
    "-D",
    "-U",
    "-include",
    "-imacros",
    "-mlink-builtin-bitcode",
    "-mlink-bitcode-file",
    "-fcuda-include-gpubinary",
    "-dependency-file",
    "-MT",
];

/// Keeps the order of each value's uses, which some passes follow.
pub(super) const USE_LISTS: &str = "-emit-llvm-uselists";

/// For a job that optimises. Clang always names the values that it makes from IR, and names grow with each inlining.
/// Some still come out longer, so a job that reads optimised IR would refuse it under this limit.
pub(super) const SHORT_NAMES: [&str; 2] = ["-mllvm", "-non-global-value-max-name-size=20"];

/// `job`, stopping at IR text that no pass has touched.
pub(super) fn front_end(job: &Job) -> Job {
    let job = job.clone().without(&["-discard-value-names"]);
    job.replacing("-emit-obj", &["-emit-llvm", "-disable-llvm-passes", "-discard-value-names"])
}

/// For an action whose output is IR text, which only the next step reads, and which packs to a fiftieth.
pub(super) fn writing_ir(action: Action) -> Action {
    Action { packed: Some(OUTPUT), intermediate: Some(OUTPUT), ..action }
}

/// The rest of `job`, starting from `module`.
pub(super) fn from_ir(
    job: &Job,
    kind: &'static str,
    subject: String,
    module: &Blob,
    estimate: Cost,
) -> Action {
    let job = job
        .clone()
        .without_options(&FRONT_END_OPTIONS)
        .without_options(&SEARCH_OPTIONS.concat())
        .without(&["-cuid=", "-sys-header-deps", "-MP"])
        .reading("ir", MODULE)
        .writing(OUTPUT);
    let mut action = Action { allocates_much: true, ..job.action(kind, subject, estimate) };
    action.inputs.insert(MODULE.to_owned(), module.clone());
    action
}

/// For a job on a module of this size.
pub(super) fn estimate(module: &Blob, seconds_per_megabyte: f64) -> Cost {
    let size = module.digest().size;
    Cost { seconds: 0.03 + seconds_per_megabyte * size as f64 / 1e6, memory: (150 << 20) + 20 * size }
}

/// Runs one of wavekiln's own steps on `module`, which is packed.
pub(super) fn split<Reply: DeserializeOwned>(
    task: &Task,
    subject: &str,
    module: &Blob,
    request: &Request,
) -> Result<(Reply, Outputs)> {
    let program = Roots::link_name(SELF_ROOT);
    let text_size = module.digest().size * 50;
    let outputs = task.execute(&Action {
        kind: "split",
        subject: subject.to_owned(),
        args: vec![program.clone(), ir::STEP_COMMAND.to_owned()],
        inputs: [
            (PACKED_MODULE.to_owned(), module.clone()),
            (REQUEST.to_owned(), Blob::new(serde_json::to_vec(request)?)),
        ]
        .into(),
        reads: vec![program],
        outputs: vec![OUT.to_owned()],
        intermediate: Some(".ll"),
        // What it produces is long work, so it must not wait behind short jobs.
        estimate: Cost { seconds: 5.0, memory: (50 << 20) + 2 * text_size },
        ..Action::default()
    })?;
    Ok((serde_json::from_slice(&outputs.file(REPLY)?.bytes()?)?, outputs))
}
