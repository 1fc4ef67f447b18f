//! Compares many sets and counts the outcomes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::{Mutex, PoisonError, mpsc},
    thread,
};

use crate::{Kind, Options, Outcome, Result, Set, Way, Worker, cases, generate};

pub struct Report {
    /// The seed, or the name of the case.
    pub name: String,
    pub set: Set,
    pub outcome: Outcome,
}

impl Report {
    /// Whether the plain compiler disagrees with the set's kind. Such a set tests less than it should.
    pub fn is_miswritten(&self) -> bool {
        self.outcome.plain_error.is_some() != (self.set.kind == Kind::Invalid)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]: ", self.name, self.set.features.join(" "))?;
        match (&self.outcome.difference, &self.outcome.plain_error) {
            (Some(difference), _) => write!(f, "{difference}")?,
            (None, Some(error)) => write!(f, "invalid: {error}")?,
            (None, None) => write!(f, "no difference")?,
        }
        if self.is_miswritten() {
            write!(f, "\n  the set was written to be {:?}", self.set.kind)?;
        }
        for route in self.outcome.routes.iter().filter(|route| route.way != Way::Unreported) {
            write!(f, "\n  {}: {}", route.source, route.way)?;
            if !route.reason.is_empty() {
                write!(f, ", because {}", route.reason)?;
            }
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Totals {
    pub sets: usize,
    pub invalid: usize,
    /// Sets for which [`Report::is_miswritten`] holds.
    pub miswritten: usize,
    /// The report of each set that differs.
    pub differences: Vec<String>,
    pub sources_by_way: BTreeMap<Way, usize>,
    /// A set counts once for each way that any of its sources took.
    pub sets_by_way: BTreeMap<Way, usize>,
    pub mergeable: usize,
    /// Mergeable sets in which every source was merged.
    pub mergeable_and_merged: usize,
}

impl Totals {
    fn add(&mut self, report: &Report) {
        self.sets += 1;
        self.invalid += usize::from(report.outcome.plain_error.is_some());
        self.miswritten += usize::from(report.is_miswritten());
        if report.outcome.difference.is_some() {
            self.differences.push(report.to_string());
        }
        let mut ways = BTreeSet::new();
        for route in &report.outcome.routes {
            *self.sources_by_way.entry(route.way).or_default() += 1;
            if ways.insert(route.way) {
                *self.sets_by_way.entry(route.way).or_default() += 1;
            }
        }
        if report.set.kind == Kind::Mergeable {
            self.mergeable += 1;
            self.mergeable_and_merged += usize::from(ways == [Way::Merged].into());
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sets, invalid, miswritten, .. } = self;
        write!(f, "sets: {sets}, invalid: {invalid}, miswritten: {miswritten}")?;
        write!(f, ", differences: {}", self.differences.len())?;
        if self.sources_by_way.is_empty() {
            return Ok(());
        }
        for (what, counts) in [("sources", &self.sources_by_way), ("sets", &self.sets_by_way)] {
            let counts = Vec::from_iter(counts.iter().map(|(way, count)| format!("{count} {way}")));
            write!(f, "\n{what} by way: {}", counts.join(", "))?;
        }
        write!(f, "\nmergeable sets that merged: {} of {}", self.mergeable_and_merged, self.mergeable)
    }
}

pub fn run_seeds(seeds: Range<u64>, options: &Options, on_report: impl FnMut(&Report)) -> Result<Totals> {
    run(seeds.map(|seed| (seed.to_string(), generate(seed))), options, on_report)
}

pub fn run_cases(options: &Options, on_report: impl FnMut(&Report)) -> Result<Totals> {
    run(cases().into_iter().map(|(name, set)| (name.into(), set)), options, on_report)
}

/// Compares named sets, and calls `on_report` as each one ends.
pub fn run(
    sets: impl Iterator<Item = (String, Set)> + Send,
    options: &Options,
    mut on_report: impl FnMut(&Report),
) -> Result<Totals> {
    let sets = Mutex::new(sets);
    let next = || sets.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        // Leaving this scope drops the receiver, which stops the workers.
        let (sender, receiver) = mpsc::channel::<Result<Report>>();
        for _ in 0..options.jobs.max(1) {
            let (mut worker, sender) = (Worker::new(options)?, sender.clone());
            scope.spawn(move || {
                while let Some((name, set)) = next() {
                    let outcome = worker.compare(&set).map_err(|error| format!("set {name}: {error}").into());
                    if sender.send(outcome.map(|outcome| Report { name, set, outcome })).is_err() {
                        break;
                    }
                }
            });
        }
        drop(sender);

        let mut totals = Totals::default();
        for report in receiver {
            let report = report?;
            totals.add(&report);
            on_report(&report);
            if report.outcome.difference.is_some() {
                if let Some(folder) = &options.keep {
                    report.set.write(&folder.join(&report.name))?;
                }
                if options.stop_at_first {
                    break;
                }
            }
        }
        Ok(totals)
    })
}
