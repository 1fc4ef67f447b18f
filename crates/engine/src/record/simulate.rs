//! How long a recorded build would take on another machine.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Record;

impl Record {
    /// Seconds on `cores` cores with `memory` bytes, if every job took its recorded CPU time and nothing else took any.
    ///
    /// As in a real build, the longest job that is ready starts first, and one that is too large runs alone.
    pub fn simulate(&self, cores: usize, memory: u64) -> f64 {
        let microseconds = |place: usize| (self.steps[place].usage.cpu_seconds * 1e6) as u64;
        let mut followers = vec![Vec::new(); self.steps.len()];
        let mut missing = vec![0; self.steps.len()];
        for (place, step) in self.steps.iter().enumerate() {
            for &before in step.after.iter().filter(|&&before| before < place) {
                followers[before].push(place);
                missing[place] += 1;
            }
        }
        // A meeting point takes no time, so it must not wait behind jobs.
        let rank = |place: usize| (self.steps[place].label.is_empty(), microseconds(place), place);
        let mut ready =
            BinaryHeap::from_iter((0..missing.len()).filter(|&place| missing[place] == 0).map(rank));
        let (mut running, mut now, mut held) = (BinaryHeap::new(), 0, 0);
        loop {
            while let Some(&(_, length, place)) = ready.peek() {
                let needed = self.steps[place].usage.memory;
                if !running.is_empty() && (running.len() >= cores || held + needed > memory) {
                    break;
                }
                ready.pop();
                held += needed;
                running.push(Reverse((now + length, place)));
            }
            let Some(Reverse((end, place))) = running.pop() else { return now as f64 / 1e6 };
            (now, held) = (end, held - self.steps[place].usage.memory);
            for &follower in &followers[place] {
                missing[follower] -= 1;
                ready.extend((missing[follower] == 0).then(|| rank(follower)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::record::{Record, Step, Usage};

    #[test]
    fn cores_memory_and_the_critical_path_each_bound_a_build() {
        let job = |label: &str, seconds: f64, after: &[usize]| Step {
            label: label.to_owned(),
            usage: Usage { seconds, cpu_seconds: seconds, memory: 10 * label.len() as u64, remote: false },
            after: after.to_vec(),
            ..Step::default()
        };
        let steps = vec![
            job("a", 1.0, &[]),
            job("b", 4.0, &[0]),
            job("c", 2.0, &[0]),
            job("", 0.0, &[1, 2]),
            job("d", 1.0, &[3]),
        ];
        let record = Record { steps, ..Record::default() };
        assert_eq!(Vec::from_iter(record.critical_path().iter().map(|step| &*step.label)), ["a", "b", "d"]);
        assert_eq!(
            [record.simulate(1, 100), record.simulate(8, 100), record.simulate(8, 15)],
            [8.0, 6.0, 8.0]
        );
    }
}
