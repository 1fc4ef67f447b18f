//! A device compile by way of assembly text, for when that text is needed too. The machine code is the same.

use engine::{Blob, Cost, Task};

use crate::{Result, job::Job, pass::OUTPUT};

const SOURCE: &str = "kernels.s";

/// What the assembler has to know of a compile: options with a value, and arguments by how they start.
const SHARED_OPTIONS: [&str; 5] =
    ["-triple", "-target-cpu", "-target-feature", "-mrelocation-model", "-mllvm"];
const SHARED_ARGUMENTS: [&str; 2] = ["-dwarf-version=", "--compress-debug-sections"];

/// `compile`, writing text in place of an object.
pub(crate) fn printing(compile: &Job) -> Job {
    compile.clone().replacing("-emit-obj", &["-S"])
}

/// Assembles `text` for the target of `job`, which is a compiler's or an assembler's. The result is not cached.
pub(crate) fn run(task: &Task, job: &Job, subject: &str, text: Blob) -> Result<Blob> {
    let assembler =
        standalone(job).filter(|assembler| assembler.is_installed(task)).unwrap_or_else(|| integrated(job));
    let estimate = Cost::new(0.03 + text.digest().size as f64 / 1e7, 100);
    let mut action = assembler.with(["-o", OUTPUT, SOURCE]).action("assembler", subject, estimate);
    action.inputs.insert(SOURCE.to_owned(), text);
    Ok(task.execute(&action)?.file(OUTPUT)?.clone())
}

fn integrated(job: &Job) -> Job {
    let mut args = vec!["-cc1as", "-filetype", "obj"];
    let pairs = job.args.windows(2).filter(|pair| SHARED_OPTIONS.contains(&pair[0].as_str()));
    args.extend(pairs.flatten().map(String::as_str));
    args.extend(SHARED_ARGUMENTS.iter().filter_map(|start| job.find(&[start])));
    job.sibling(job.program_name(), args)
}

/// The same assembler without clang around it, which takes a quarter off a small job. It serves the plain cases.
fn standalone(job: &Job) -> Option<Job> {
    let features = job.values(&["-target-feature"]).collect::<Vec<_>>().join(",");
    let args = [
        "-filetype=obj",
        "-triple",
        job.value("-triple")?,
        "-mcpu",
        job.value("-target-cpu")?,
        "-mattr",
        &features,
    ];
    (!job.has("-mllvm") && job.find(&SHARED_ARGUMENTS).is_none()).then(|| job.sibling("llvm-mc", args))
}
