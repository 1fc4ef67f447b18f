//! How far the build has come. Work is counted in job seconds, against what each goal is expected to take.

use std::{collections::BTreeMap, time::Instant};

/// A snapshot, for display.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub units_done: usize,
    pub units: usize,
    /// From 0 to 1.
    pub fraction: f64,
    pub seconds_left: f64,
    /// Labels, the longest running first.
    pub running: Vec<String>,
    pub actions_run: usize,
    pub actions_run_remotely: usize,
    pub cache_hits: usize,
    pub cpu_seconds: f64,
    /// Of the largest single action.
    pub peak_memory: u64,
}

struct GoalProgress {
    units: usize,
    expected: f64,
    spent: f64,
    done: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    goals: Vec<GoalProgress>,
    running: BTreeMap<u64, (Option<usize>, String, Instant)>,
    next_id: u64,
    pub totals: Progress,
}

impl Tracker {
    pub fn add_goal(&mut self, units: usize, expected: f64) -> usize {
        self.goals.push(GoalProgress { units, expected, spent: 0.0, done: false });
        self.goals.len() - 1
    }

    /// Returns the job seconds that it took.
    pub fn finish_goal(&mut self, goal: usize) -> f64 {
        self.goals[goal].done = true;
        self.goals[goal].spent
    }

    pub fn start_job(&mut self, goal: Option<usize>, label: String) -> u64 {
        self.next_id += 1;
        self.running.insert(self.next_id, (goal, label, Instant::now()));
        self.next_id
    }

    /// Returns the seconds that it took.
    pub fn finish_job(&mut self, job: u64) -> f64 {
        let Some((goal, _, start)) = self.running.remove(&job) else { return 0.0 };
        let seconds = start.elapsed().as_secs_f64();
        if let Some(goal) = goal {
            self.goals[goal].spent += seconds;
        }
        seconds
    }

    pub fn snapshot(&self, jobs: usize) -> Progress {
        let mut spent: Vec<f64> = self.goals.iter().map(|goal| goal.spent).collect();
        for (goal, _, start) in self.running.values() {
            if let Some(goal) = goal {
                spent[*goal] += start.elapsed().as_secs_f64();
            }
        }
        // Finished goals tell how good the expectations are, unless the cache did their work.
        let measured = self.goals.iter().filter(|goal| goal.done && goal.spent > goal.expected / 10.0);
        let (took, expected) = measured.fold((1.0, 1.0), |(a, b), goal| (a + goal.spent, b + goal.expected));
        let open = self.goals.iter().zip(&spent).filter(|(goal, _)| !goal.done);
        let left: f64 =
            open.map(|(goal, spent)| (goal.expected * took / expected - spent).max(spent / 20.0)).sum();
        let spent: f64 = spent.iter().sum();
        Progress {
            units_done: self.goals.iter().filter(|goal| goal.done).map(|goal| goal.units).sum(),
            units: self.goals.iter().map(|goal| goal.units).sum(),
            fraction: if spent > 0.0 { spent / (spent + left) } else { 0.0 },
            seconds_left: left / self.running.len().clamp(1, jobs) as f64,
            running: self.running.values().map(|(_, label, _)| label.clone()).collect(),
            ..self.totals.clone()
        }
    }
}
