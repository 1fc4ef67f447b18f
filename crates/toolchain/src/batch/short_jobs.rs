//! Runs the back end on several small modules in one process.
//!
//! Starting clang takes 25 ms, which is a third of such a job. Each result is filed under its own action's key, where
//! the ordinary path then finds it.

use std::collections::HashSet;

use engine::{Action, Cost, Outputs, Task};

use crate::{Result, ir::MODULE, pass::OUTPUT};

const SHORT_SECONDS: f64 = 0.25;
const GROUP_SECONDS: f64 = 1.0;

/// The actions are from [`super::step::from_ir`] for one job, so they differ only in their modules.
pub(super) fn run_ahead(task: &Task, actions: impl Iterator<Item = Action>) -> Result<()> {
    let (mut groups, mut seen, mut room) = (Vec::<Vec<Action>>::new(), HashSet::new(), 0.0);
    for action in actions.filter(|action| action.estimate.seconds < SHORT_SECONDS) {
        if !seen.insert(action.inputs[MODULE].digest()) || task.has_run(&action)? {
            continue;
        }
        if room <= 0.0 {
            groups.push(Vec::new());
            room = GROUP_SECONDS;
        }
        room -= action.estimate.seconds;
        groups.last_mut().into_iter().for_each(|group| group.push(action.clone()));
    }
    groups.retain(|group| group.len() > 1);
    task.map(&groups, |group| run_group(task, group)).into_iter().collect()
}

fn run_group(task: &Task, group: &[Action]) -> Result<()> {
    let input = |place: usize| format!("{place}/{MODULE}");
    // Without `-o`, clang writes each object beside its module.
    let output = |place: usize| input(place).replace(".ll", ".o");
    let mut args = group[0].args.clone();
    args.retain(|arg| arg != "-o" && arg != OUTPUT);
    args.pop();
    args.extend((0..group.len()).map(input));
    let seconds = group.iter().map(|action| action.estimate.seconds).sum();
    let together = Action {
        subject: format!("{} with {} more", group[0].subject, group.len() - 1),
        args,
        inputs: (0..).map(input).zip(group.iter().map(|action| action.inputs[MODULE].clone())).collect(),
        outputs: (0..group.len()).map(output).collect(),
        estimate: Cost { seconds, memory: 2 * group[0].estimate.memory },
        ..group[0].clone()
    };
    // A message or a failure belongs to one module, so then each runs by itself.
    let Ok(outputs) = super::unless_it_fails(task.execute(&together).map_err(Into::into))? else {
        return Ok(());
    };
    for (place, action) in group.iter().enumerate().filter(|_| outputs.log.is_empty()) {
        task.file_as_run(action, Outputs::from_files([(OUTPUT, outputs.file(&output(place))?.clone())]))?;
    }
    Ok(())
}
