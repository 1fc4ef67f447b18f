//! Collects a build's record while it runs.
//!
//! No graph is ever declared, but a thread's steps follow each other, and threads part and meet only in a [`Fork`]. So
//! each thread keeps its last step, and that gives every step's predecessors.

use std::{cell::Cell, collections::BTreeSet, sync::Mutex, time::Instant};

use super::{Record, Step, Usage};
use crate::lock;

thread_local! {
    static LAST_STEP: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(crate) struct Journal {
    started: Instant,
    record: Mutex<Record>,
}

pub(crate) struct Fork<'j> {
    journal: &'j Journal,
    origin: Option<usize>,
    ends: Mutex<BTreeSet<usize>>,
}

impl Journal {
    pub fn new() -> Self {
        LAST_STEP.set(None);
        Self { started: Instant::now(), record: Mutex::default() }
    }

    /// For a step that has just ended on this thread.
    pub fn add_step(&self, label: &str, goal: Option<&str>, usage: Usage) {
        self.push(Step {
            label: label.to_owned(),
            goal: goal.map(String::from),
            start: (self.started.elapsed().as_secs_f64() - usage.seconds).max(0.0),
            usage,
            after: Vec::from_iter(LAST_STEP.get()),
        });
    }

    fn push(&self, step: Step) {
        let steps = &mut lock(&self.record).steps;
        LAST_STEP.set(Some(steps.len()));
        steps.push(step);
    }

    pub fn add_miss(&self, label: &str, reason: String) {
        lock(&self.record).misses.push((label.to_owned(), reason));
    }

    pub fn fork(&self) -> Fork<'_> {
        Fork { journal: self, origin: LAST_STEP.get(), ends: Mutex::default() }
    }

    pub fn record(&self, memory: &[(Instant, u64)]) -> Record {
        let since_start = |moment: Instant| moment.duration_since(self.started).as_secs_f64();
        Record {
            seconds: since_start(Instant::now()),
            memory: memory.iter().map(|&(moment, bytes)| (since_start(moment), bytes)).collect(),
            ..lock(&self.record).clone()
        }
    }
}

impl Fork<'_> {
    pub fn branch<R>(&self, work: impl FnOnce() -> R) -> R {
        LAST_STEP.set(self.origin);
        let result = work();
        lock(&self.ends).extend(LAST_STEP.get().filter(|&last| Some(last) != self.origin));
        result
    }

    /// What this thread does next comes after all the branches.
    pub fn join(&self) {
        let after = Vec::from_iter(lock(&self.ends).iter().copied());
        match after[..] {
            [] => LAST_STEP.set(self.origin),
            [only] => LAST_STEP.set(Some(only)),
            _ => self.journal.push(Step { after, ..Step::default() }),
        }
    }
}
