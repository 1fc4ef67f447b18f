//! Forks short jobs from one started tool, since starting clang or lld takes 25 ms.
//!
//! The tool forks when it opens its input, before it has read any of it. Each result is filed under the job's own key,
//! where [`Task::run`] then finds it.

use std::collections::HashSet;

use engine::{Action, Outputs, Task};
use toolchain::{Result, pass::OUTPUT};

use super::{ROOT, read_leaf, run_tree};

const SHORT_SECONDS: f64 = 1.5;
/// A process runs its jobs one after another, so it gets only so much work.
const SECONDS_IN_A_PROCESS: f64 = 8.0;
const JOBS_IN_A_PROCESS: usize = 32;

/// The actions differ only in the one file called `input`, and each writes only [`OUTPUT`].
pub fn run_ahead(task: &Task, input: &str, actions: impl IntoIterator<Item = Action>) -> Result<()> {
    let (mut seen, mut short) = (HashSet::new(), Vec::new());
    for action in actions {
        if action.estimate.seconds < SHORT_SECONDS
            && seen.insert(action.inputs[input].digest())
            && !task.has_run(&action)?
        {
            short.push(action);
        }
    }
    let longest = short.iter().map(|action| action.estimate.seconds).fold(0.0, f64::max);
    let size = ((SECONDS_IN_A_PROCESS / longest) as usize).clamp(1, JOBS_IN_A_PROCESS);
    let groups = Vec::from_iter(short.chunks(size).filter(|group| group.len() > 1));
    task.map(&groups, |group| run_group(task, input, group)).into_iter().collect()
}

fn run_group(task: &Task, input: &str, group: &[Action]) -> Result<()> {
    let mut together = group[0].clone();
    together.subject = crate::name_of_several(&together.subject, group.len());
    together.inputs.clear();
    together.estimate.memory = group.iter().map(|action| action.estimate.memory).max().unwrap_or_default();
    for arg in &mut together.args {
        match arg.as_str() {
            OUTPUT => *arg = "-".to_owned(),
            name if name == input => *arg = ROOT.to_owned(),
            _ => {}
        }
    }
    let nodes = Vec::from_iter((0..group.len()).map(|number| format!("{ROOT}.{number}")));
    let files = nodes.iter().cloned().zip(group.iter().map(|action| action.inputs[input].clone()));
    let outputs = run_tree(task, together, files.collect(), group.len())?.unwrap_or_default();
    for (action, node) in group.iter().zip(&nodes) {
        // A job that failed or had something to say runs again by itself, under its input's real name.
        if let Some(Ok(written)) = read_leaf(&outputs, node)?
            && written.log.is_empty()
        {
            task.file_as_run(action, Outputs::from_files([(OUTPUT, written.output)]))?;
        }
    }
    Ok(())
}
