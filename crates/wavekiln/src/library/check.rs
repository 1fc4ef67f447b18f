//! `--check`: rebuilds some sources alone, and compares their kernels with those from their batches.

use std::collections::HashMap;

use amdgpu::Change;
use anyhow::{Result, ensure};
use engine::{Blob, Digest, Goal};
use toolchain::Batch;

use crate::{console::count, inspect::scan_object, session::Session};

pub fn run(
    session: &Session,
    batches: &[Goal<Batch>],
    objects: &HashMap<String, Blob>,
    wanted: usize,
) -> Result<()> {
    let batched = batches.iter().map(|goal| &goal.work).filter(|batch| batch.units().count() > 1);
    let mut sample: Vec<_> = batched
        .flat_map(|batch| batch.units().enumerate().map(move |(index, unit)| (batch, index, unit)))
        .collect();
    // The same sources every time, from all over the list, and a larger sample includes a smaller one.
    sample.sort_by_cached_key(|(_, _, unit)| Digest::of(&unit.name));
    let goal = |work: (_, _, &toolchain::Unit)| Goal {
        label: format!("{} alone", work.2.name),
        units: 0,
        estimate: 20.0,
        work: (work.0, work.1, work.2.name.clone()),
    };
    let goals: Vec<_> = sample.into_iter().take(wanted).map(goal).collect();
    let kernels = session.reach(&goals, |task, (batch, index, name): &(&Batch, usize, String)| {
        let alone = scan_object(task, &batch.compile_unit_alone(task, *index)?)?;
        // The first unit of a batch also holds the kernels that no host code launches.
        let first = batch.units().next().map_or(name, |unit| &unit.name);
        let lacking_in_first = amdgpu::compare(&alone, &scan_object(task, &objects[first])?);
        let mut differences = amdgpu::compare(&alone, &scan_object(task, &objects[name])?);
        differences.retain(|difference| match difference.change {
            Change::MissingFromA => false,
            Change::MissingFromB => lacking_in_first.iter().any(|other| other.kernel == difference.kernel && other.change != Change::MissingFromA),
            _ => true,
        });
        let lines: Vec<_> = differences.iter().map(|difference| format!("  {difference}")).collect();
        ensure!(
            lines.is_empty(),
            "`{name}` gives other kernels alone than in its batch:\n{}\nhint: `--exact` never shares the optimiser, and `--batch 1` shares nothing",
            lines.join("\n")
        );
        Ok(alone.iter().map(|found| found.object.kernels.len()).sum::<usize>())
    })?;
    let (sources, kernels) = (count(goals.len(), "batched source"), count(kernels.iter().sum(), "kernel"));
    session.console.line(&format!("checked {sources} against a compile alone: {kernels}, all the same"));
    Ok(())
}
