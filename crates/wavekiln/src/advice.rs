//! What a build's measured costs say about how its sources should be grouped.

use std::collections::HashMap;

use engine::record::Record;
use toolchain::DEVICE_PASS;

use crate::console::count;

/// A shorter build is not worth advice.
const SHORTEST_SECONDS: f64 = 30.0;

/// `batches` has the number of units by the label of their goal.
pub fn on_grouping(record: &Record, batches: &HashMap<String, usize>) -> Vec<String> {
    if record.seconds < SHORTEST_SECONDS {
        return Vec::new();
    }
    [smaller_batches(record, batches), lone_sources(record, batches)].into_iter().flatten().collect()
}

/// For a build whose jobs mostly waited for one batch.
fn smaller_batches(record: &Record, batches: &HashMap<String, usize>) -> Option<String> {
    let path = record.critical_path();
    let (front_end, units) = path.iter().find_map(|step| {
        let goal =
            step.goal.as_ref().filter(|goal| step.label.starts_with(&format!("{DEVICE_PASS} {goal} ")))?;
        Some((step.usage.seconds, *batches.get(goal).filter(|&&units| units > 1)?))
    })?;
    let length: f64 = path.iter().map(|step| step.usage.seconds).sum();
    let worked: f64 = record.jobs_run().map(|step| step.usage.seconds).sum();
    let busy = worked / (record.seconds * record.jobs as f64);
    (busy < 0.4 && length > 0.7 * record.seconds).then(|| {
        format!(
            "the {} jobs were {:.0}% idle, and one front end took {front_end:.0} s; `--batch {}` would finish sooner, for more CPU time",
            record.jobs,
            100.0 * (1.0 - busy),
            ((units as f64 * busy) as usize).max(1)
        )
    })
}

fn lone_sources(record: &Record, batches: &HashMap<String, usize>) -> Option<String> {
    let (mut alone, mut total) = (HashMap::<_, f64>::new(), 0.0);
    for step in record.jobs_run() {
        total += step.usage.cpu_seconds;
        if let Some(goal) = step.goal.as_ref().filter(|goal| batches.get(*goal) == Some(&1)) {
            *alone.entry(goal).or_default() += step.usage.cpu_seconds;
        }
    }
    let share = alone.values().sum::<f64>() / total;
    (alone.len() > 2 && share > 0.25).then(|| {
        let sources = count(alone.len(), "source");
        format!(
            "{sources} that share no batch took {:.0}% of the CPU time; `--explain` says why",
            100.0 * share
        )
    })
}

#[cfg(test)]
mod tests {
    use engine::record::{Step, Usage};

    use super::*;

    fn advice(jobs: usize, seconds: f64, goals: &[(&str, usize, f64)]) -> Vec<String> {
        let step = |&(goal, _, seconds): &(&str, usize, f64)| Step {
            label: format!("device pass {goal} for gfx942"),
            goal: Some(goal.to_owned()),
            usage: Usage { seconds, cpu_seconds: seconds, ..Usage::default() },
            ..Step::default()
        };
        let record = Record { jobs, seconds, steps: goals.iter().map(step).collect(), ..Record::default() };
        on_grouping(&record, &goals.iter().map(|&(goal, units, _)| (goal.to_owned(), units)).collect())
    }

    #[test]
    fn idle_jobs_suggest_a_batch_that_fills_them() {
        let two = [("a and 31 more", 32, 60.0), ("b and 31 more", 32, 60.0)];
        assert_eq!(
            advice(8, 60.0, &two),
            [
                "the 8 jobs were 75% idle, and one front end took 60 s; `--batch 8` would finish sooner, for more CPU time"
            ]
        );
        assert!(advice(2, 60.0, &two).is_empty());
        assert!(advice(8, 600.0, &two).is_empty(), "it waited for another build");
    }

    #[test]
    fn costly_sources_outside_batches_are_pointed_out() {
        let goals = |batch| [("a", 1, 10.0), ("b", 1, 10.0), ("c", 1, 10.0), ("d and 3 more", 4, batch)];
        assert_eq!(
            advice(1, 60.0, &goals(30.0)),
            ["3 sources that share no batch took 50% of the CPU time; `--explain` says why"]
        );
        assert!(advice(1, 330.0, &goals(300.0)).is_empty());
    }
}
