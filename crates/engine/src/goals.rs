//! The parts of a build, and the order in which they begin.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Cost, Engine, Error, Event, Progress, Result, Task, lock, store::LastRun};

/// A part of the build that can go ahead by itself, such as one batch.
pub struct Goal<T> {
    pub label: String,
    /// How many of the things that the user asked for it stands for.
    pub units: usize,
    /// Job seconds, used until the history has a measurement.
    pub estimate: f64,
    pub work: T,
}

/// A task's view of the goal that it works for.
pub(crate) struct GoalState {
    pub index: usize,
    pub label: String,
    /// Set once the goal has work in the scheduler's queue, waits for another build, or has ended.
    pub under_way: OnceLock<()>,
}

impl Engine {
    /// Works on the goals, the longest first, and returns their results in the order given.
    ///
    /// Unless the build is to keep going, the first error stops the other goals at their next action.
    pub fn reach<T: Sync, R: Send, E: Send + From<Error>>(
        &self,
        goals: &[Goal<T>],
        work: impl Fn(&Task, &T) -> Result<R, E> + Sync,
    ) -> Vec<Result<R, E>> {
        let history_label = |goal: &Goal<T>| format!("goal {}", goal.label);
        let measured =
            |goal| self.store.last_run(&history_label(goal)).and_then(|run| Some(run.cost?.seconds));
        let mut queue: Vec<_> =
            goals.iter().enumerate().map(|(place, goal)| (place, goal, measured(goal))).collect();
        queue.sort_by(|a, b| b.2.unwrap_or(b.1.estimate).total_cmp(&a.2.unwrap_or(a.1.estimate)));
        let states = queue.iter().map(|(_, goal, measured)| {
            let index = lock(&self.tracker).add_goal(goal.units, measured.unwrap_or(goal.estimate));
            GoalState { index, label: goal.label.clone(), under_way: OnceLock::new() }
        });
        let states: Vec<_> = states.collect();

        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let fork = self.journal.fork();
        let worker = || loop {
            let rank = next.fetch_add(1, Relaxed);
            let Some(&(place, goal, measured)) = queue.get(rank) else { break };
            // Otherwise a short goal could win the race to an idle scheduler.
            if let Some(previous) = rank.checked_sub(1) {
                states[previous].under_way.wait();
            }
            let task = Task::new(self, Some(&states[rank]));
            let result = if self.scheduler.is_stopped() {
                Err(Error::Stopped.into())
            } else {
                fork.branch(|| work(&task, &goal.work))
            };
            if result.is_err() {
                self.stop_unless_keeping_going();
            }
            task.mark_under_way();
            let seconds = lock(&self.tracker).finish_goal(states[rank].index);
            if result.is_ok() && seconds > 0.0 {
                // A run that the cache shortened says little about the next.
                let cost = Some(Cost { seconds: seconds.max(measured.unwrap_or(0.0) * 0.8), memory: 0 });
                let _ =
                    self.store.set_last_run(&history_label(goal), &LastRun { cost, ..LastRun::default() });
                let Progress { units_done, units, .. } = self.progress();
                self.send(Event::GoalBuilt { label: &goal.label, units_done, units });
            }
            lock(&results).push((place, result));
        };
        std::thread::scope(|scope| {
            // More goals than jobs are open, so that short steps of some fill the gaps between long steps of others.
            for _ in 1..goals.len().min(3 * self.options.width()) {
                scope.spawn(worker);
            }
            worker();
        });
        fork.join();
        crate::task::in_order(results)
    }
}
