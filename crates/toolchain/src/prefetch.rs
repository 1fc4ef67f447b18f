//! Instruction prefetch inside a compile. The back end prints text, because only that keeps the markers; the text is
//! annotated and assembled; and the link's result is patched.

use amdgpu::prefetch::{self, Patch};
use engine::{Action, Blob, Outputs, Task};

use crate::{Error, Result, assemble, job::Job};

/// Whether `job` works for a GPU that has the instruction.
pub fn applies_to(job: &Job) -> bool {
    job.value("-target-cpu")
        .and_then(|name| name.parse().ok())
        .is_some_and(|target| prefetch::applies_to(&target))
}

/// Whether the jobs make code that may have to be patched.
pub fn is_needed(jobs: &[Job]) -> bool {
    jobs.iter().any(|job| applies_to(job) && (writes_object(job) || job.has("-emit-llvm-bc")))
}

/// Not if the linker generates that code, or nothing links it.
pub fn is_possible(jobs: &[Job]) -> bool {
    jobs.iter().any(|job| applies_to(job) && writes_object(job)) && jobs.iter().any(is_linker)
}

pub fn impossible() -> Error {
    Error::Unsupported(
        "`--prefetch` cannot patch the gfx12 code of this command; compile one source with `-c`, and without \
         `-fgpu-rdc`, `-foffload-lto`, `--offload-new-driver`, `-v` or flags that write reports"
            .to_owned(),
    )
}

fn writes_object(job: &Job) -> bool {
    job.has("-emit-obj") || job.has("-cc1as")
}

fn is_linker(job: &Job) -> bool {
    job.program_name().ends_with("lld")
}

/// `compile`, writing text with its comments.
pub fn printing(compile: &Job) -> Job {
    assemble::printing(compile).without(&["-fno-preserve-as-comments", "-fno-verbose-asm"])
}

/// Identifies what this module makes of an action's outputs.
pub fn refinement(task: &Task) -> Result<String> {
    Ok(format!("prefetch by {}", crate::own_code(task)?))
}

/// Replaces the text among the outputs of a [`printing`] job by the object that the job would have written.
pub fn assemble(task: &Task, job: &Job, subject: &str, name: &str, mut outputs: Outputs) -> Result<Outputs> {
    let object = assemble::run(task, job, subject, annotate(subject, outputs.file(name)?)?)?;
    outputs.files.insert(name.to_owned(), object);
    Ok(outputs)
}

pub fn annotate(subject: &str, text: &Blob) -> Result<Blob> {
    let bytes = text.bytes()?;
    if !prefetch::has_markers(&bytes) {
        return Ok(text.clone());
    }
    Ok(Blob::new(prefetch::annotate(&String::from_utf8_lossy(&bytes)).map_err(about(subject))?))
}

/// Runs any one of a compile's jobs so that the code object ends up patched. `action` makes a job's action, whose
/// first output is the job's own.
pub fn run(task: &Task, job: &Job, action: impl FnOnce(&Job) -> Action) -> Result<Outputs> {
    if applies_to(job) && job.has("-emit-obj") {
        let action = action(&printing(job));
        let finish = |outputs| assemble(task, job, &action.subject, &action.outputs[0], outputs);
        return task.run_then(&action, &refinement(task)?, finish);
    }
    let mut action = action(job);
    if is_linker(job) {
        return link(task, &action);
    }
    if applies_to(job) && job.has("-cc1as") {
        for text in action.inputs.values_mut() {
            *text = annotate(&action.subject, text)?;
        }
    }
    Ok(task.run(&action)?)
}

/// Runs a linker, and patches the sites of its inputs in its output.
pub fn link(task: &Task, action: &Action) -> Result<Outputs> {
    task.run_then(action, &refinement(task)?, |mut outputs| {
        let mut sites = Vec::new();
        for object in action.inputs.values() {
            sites.extend(prefetch::sites(&object.bytes()?)?);
        }
        let mut code_object = outputs.file(&action.outputs[0])?.bytes()?;
        let patches = prefetch::patch(&mut code_object, sites).map_err(about(&action.subject))?;
        let warnings = patches.iter().filter_map(Patch::warning);
        outputs.log.extend(warnings.map(|warning| format!("warning: {}: {warning}\n", action.subject)));
        outputs.files.insert(action.outputs[0].clone(), Blob::new(code_object));
        Ok(outputs)
    })
}

pub fn about(subject: &str) -> impl FnOnce(amdgpu::Error) -> Error {
    move |cause| Error::Prefetch { subject: subject.to_owned(), cause }
}
