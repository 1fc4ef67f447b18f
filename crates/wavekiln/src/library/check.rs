//! `--check`: gives some sources the plain compile too, and compares the two objects of each.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use batch::Batch;
use engine::{Blob, Digest, Goal};

use crate::{console::count, inspect::scan_object, session::Session};

pub fn run(
    session: &Session,
    batches: &[Goal<Batch>],
    objects: &HashMap<String, Blob>,
    wanted: usize,
) -> Result<()> {
    let shared = batches.iter().map(|goal| &goal.work).filter(|batch| batch.is_shared());
    let mut sample =
        Vec::from_iter(shared.flat_map(|batch| (0..batch.units().len()).map(move |index| (batch, index))));
    // The same sources every time, from all over the list, and a larger sample includes a smaller one.
    sample.sort_by_cached_key(|(batch, index)| Digest::of(&batch.units()[*index].name));
    let goals = Vec::from_iter(sample.into_iter().take(wanted).map(|(batch, index)| Goal {
        label: format!("{} alone", batch.units()[index].name),
        units: 0,
        estimate: 20.0,
        work: (batch, index),
    }));
    let kernels = session.reach(&goals, |task, &(batch, index)| {
        let name = &batch.units()[index].name;
        let (plain, ours) = (batch.compile_plainly(task, index)?, &objects[name]);
        let plain_code = scan_object(task, &plain)?;
        let kernels = amdgpu::compare(&plain_code, &scan_object(task, ours)?);
        let host = amdgpu::compare_host_objects(&plain.bytes()?, &ours.bytes()?)?;
        let lines = Vec::from_iter(kernels.iter().map(ToString::to_string).chain(host));
        ensure!(
            lines.is_empty(),
            "`{name}` differs from its plain compile:\n  {}\nhint: `--share-optimiser` can change kernels; without it, \
             this is a fault in wavekiln, and `--batch 1` avoids it",
            lines.join("\n  ")
        );
        Ok(plain_code.iter().map(|found| found.object.kernels.len()).sum::<usize>())
    })?;
    let (sources, kernels) = (count(goals.len(), "source"), count(kernels.iter().sum(), "kernel"));
    session.console.line(&format!(
        "checked {sources} against the plain compile: the host code and {kernels} are the same"
    ));
    Ok(())
}
