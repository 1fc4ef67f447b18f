//! Cuts a front end's device IR into a module for each unit.
//!
//! The work is on IR text, whose top-level shape has been stable for many releases, so it needs no LLVM library and
//! no tool beyond clang. It runs as an action of wavekiln's own binary, which keeps modules of a gigabyte out of the
//! build's process and under the scheduler's memory budget.

mod extract;
mod module;
mod names;
pub mod renaming;
mod roots;
mod step;

use engine::{Action, Blob, Cost, Task};
pub use names::Names;
pub use roots::Roots;
pub use step::{Request, STEP_COMMAND, run_step};
use toolchain::{Result, job::Job, rocm::SELF_ROOT};

use crate::way::{Reason, Rule};

/// Each names a device library, which the front end links into its module.
pub const LIBRARY_OPTIONS: [&str; 2] = ["-mlink-builtin-bitcode", "-mlink-bitcode-file"];
/// IR text packs to about a fiftieth.
const PACKING: u64 = 50;

/// One unit's IR, under placeholder names.
#[derive(Clone)]
pub struct UnitModule {
    pub text: Blob,
    /// Texts for [`Names`], to be applied in this order.
    pub names: Vec<Blob>,
    pub is_optimised: bool,
}

/// Several units' IR in one module, for `--share-optimiser`.
pub struct SharedModule {
    pub text: Blob,
    pub members: Vec<SharedMember>,
}

/// One of each set of twins.
pub struct SharedMember {
    /// The text of its own module.
    pub own: Blob,
    pub roots: Roots,
    /// Its own placeholders, by those of the shared module.
    pub names: Blob,
}

#[derive(Default)]
pub struct Cut {
    pub units: Vec<std::result::Result<UnitModule, Reason>>,
    pub shared: Vec<SharedModule>,
}

/// `job`, stopping at IR text that no pass has touched.
pub fn front_end(job: &Job) -> Job {
    printing(job).without(&["-discard-value-names"]).with(["-disable-llvm-passes", "-discard-value-names"])
}

/// `job`, writing IR text that keeps the order of each value's uses, which some passes follow.
pub fn printing(job: &Job) -> Job {
    job.clone().replacing("-emit-obj", &["-emit-llvm", "-emit-llvm-uselists"])
}

/// `module` is packed.
pub fn cut(task: &Task, subject: &str, module: &Blob, request: &Request) -> Result<Cut> {
    let program = engine::Roots::link_name(SELF_ROOT);
    let size = module.digest().size * PACKING;
    let outputs = task.execute(&Action {
        kind: "cut",
        subject: subject.to_owned(),
        args: vec![program.clone(), STEP_COMMAND.to_owned()],
        inputs: [
            (step::MODULE.to_owned(), module.clone()),
            (step::REQUEST.to_owned(), Blob::new(serde_json::to_vec(request)?)),
        ]
        .into(),
        env: Rule::waiver().into_iter().collect(),
        reads: vec![program],
        outputs: vec![step::OUT.to_owned()],
        intermediate: Some(step::IR_ENDING),
        // More than it takes: what it produces is long work, so it must not wait behind short jobs.
        estimate: Cost { seconds: 0.05 + size as f64 / 1e7, memory: (50 << 20) + 2 * size },
        ..Action::default()
    })?;
    let reply: step::Reply = serde_json::from_slice(&outputs.file(step::REPLY)?.bytes()?)?;
    let file = |name: &str| outputs.file(name).cloned();
    let is_optimised = matches!(request, Request::Optimised(_));
    let mut cut = Cut::default();
    for unit in reply.units {
        cut.units.push(match unit {
            Ok(files) => {
                Ok(UnitModule { text: file(&files.text)?, names: vec![file(&files.names)?], is_optimised })
            }
            Err(reason) => Err(reason),
        });
    }
    for (text, members) in reply.shared {
        let member = |(files, roots): (step::Files, Roots)| {
            Ok(SharedMember { own: file(&files.text)?, names: file(&files.names)?, roots })
        };
        let members = members.into_iter().map(member).collect::<Result<_>>()?;
        cut.shared.push(SharedModule { text: file(&text)?, members });
    }
    Ok(cut)
}
