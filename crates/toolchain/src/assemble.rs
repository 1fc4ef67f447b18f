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
    let mut args = vec!["-cc1as", "-filetype", "obj"];
    let pairs = job.args.windows(2).filter(|pair| SHARED_OPTIONS.contains(&pair[0].as_str()));
    args.extend(pairs.flatten().map(String::as_str));
    args.extend(SHARED_ARGUMENTS.iter().filter_map(|start| job.find(&[start])));
    args.extend(["-o", OUTPUT, SOURCE]);
    let estimate = Cost::new(0.03 + text.digest().size as f64 / 1e7, 100);
    let mut action = job.sibling(job.program_name(), args).action("assembler", subject, estimate);
    action.inputs.insert(SOURCE.to_owned(), text);
    Ok(task.execute(&action)?.file(OUTPUT)?.clone())
}
