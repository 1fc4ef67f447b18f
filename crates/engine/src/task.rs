//! What a recipe does its work through. A task notes everything that its steps observe, so that the result of the
//! whole can be cached as safely as the result of each step.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::{Mutex, PoisonError, atomic::Ordering::Relaxed},
};

use crate::{
    Blob, Cost, Digest, Discovered, Engine, Error, Result,
    goals::GoalState,
    lock,
    observe::{Observations, Seen},
};

pub struct Task<'e> {
    pub(crate) engine: &'e Engine,
    pub(crate) goal: Option<&'e GoalState>,
    pub(crate) trail: Mutex<Trail>,
    /// Its results go to a remote cache. Those of the steps inside a shared result do not.
    pub(crate) shares: bool,
}

/// What the steps so far depended on.
#[derive(Clone, Default)]
pub(crate) struct Trail {
    pub stored: BTreeSet<Digest>,
    pub direct: Observations,
    /// Something changed under a step, or cannot be observed.
    pub uncacheable: bool,
    /// Of the longest action that ran directly in this task.
    pub cost: Option<Cost>,
}

impl<'e> Task<'e> {
    pub(crate) fn new(engine: &'e Engine, goal: Option<&'e GoalState>) -> Self {
        Self { engine, goal, trail: Mutex::default(), shares: true }
    }

    pub fn engine(&self) -> &'e Engine {
        self.engine
    }

    /// Makes a blob that is too large to keep in memory.
    pub fn write_blob<E: From<Error>>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<Blob, E> {
        let mut file = io::BufWriter::new(
            crate::store::scratch_file(self.engine.store.scratch().map_err(Error::Io)?).map_err(Error::Io)?,
        );
        write(&mut file)?;
        let file = file.into_inner().map_err(|error| Error::Io(error.into_error()))?;
        Ok(Blob::from_scratch_file(file.into_temp_path())?)
    }

    /// Moves a blob out of memory, for one of many that must live until the end of the build.
    pub fn spill(&self, blob: &Blob) -> Result<Blob> {
        self.write_blob(|file| Ok(io::copy(&mut blob.reader()?, file).map(drop)?))
    }

    /// The digest of a file in rooted form, on which the task's result now depends.
    pub fn digest(&self, rooted: &str) -> Result<Digest> {
        let path = self.engine.roots().real(rooted).ok_or_else(|| Error::MissingInput(rooted.into()))?;
        let Seen::File(digest) = self.engine.observer().look(&path, true)? else {
            return Err(Error::MissingInput(path));
        };
        self.note_all([(rooted.to_owned(), Seen::File(digest))].into());
        Ok(digest)
    }

    /// Makes the task's result depend on files that were examined outside any action.
    pub fn depend_on(&self, discovered: &Discovered) -> Result<()> {
        self.note(discovered, (i64::MAX, 0))
    }

    /// Applies `work` to every item, on as many threads as the build can use, and keeps the order.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let (queue, results) =
            (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::with_capacity(items.len())));
        let fork = self.engine.journal.fork();
        let step = || {
            let Some((place, item)) = lock(&queue).next() else { return false };
            let result = fork.branch(|| work(item));
            lock(&results).push((place, result));
            true
        };
        let spare = &self.engine.spare_threads;
        // One more than the jobs keeps a request queued, and a few passes of one batch must all queue at once.
        let mut wanted = items.len().min(self.engine.width() + 4).saturating_sub(1);
        std::thread::scope(|scope| {
            loop {
                while wanted > 0 && spare.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
                {
                    wanted -= 1;
                    scope.spawn(|| {
                        while step() {}
                        spare.fetch_add(1, Relaxed);
                    });
                }
                if !step() {
                    break;
                }
            }
        });
        fork.join();
        in_order(results)
    }

    /// Does two different things at once.
    pub fn join<A: Send, B>(&self, first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
        let fork = self.engine.journal.fork();
        let both = std::thread::scope(|scope| {
            let first = scope.spawn(|| fork.branch(first));
            let second = fork.branch(second);
            (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
        });
        fork.join();
        both
    }

    pub(crate) fn mark_under_way(&self) {
        if let Some(goal) = self.goal {
            goal.under_way.get_or_init(|| ());
        }
    }

    pub(crate) fn note(&self, discovered: &Discovered, start: crate::stamps::FileTime) -> Result<()> {
        match self.engine.observer().record(discovered, start)? {
            Some(observations) if !discovered.volatile => self.note_all(observations),
            _ => {
                self.engine
                    .collect_inputs(discovered.read.iter().map(|path| (path, Seen::File(Digest::of([])))));
                lock(&self.trail).uncacheable = true;
            }
        }
        Ok(())
    }

    pub(crate) fn note_all(&self, observations: Observations) {
        self.engine.collect_inputs(observations.iter().map(|(path, &seen)| (path, seen)));
        let mut trail = lock(&self.trail);
        for (path, seen) in observations {
            let known = trail.direct.entry(path).or_insert(seen);
            match (*known, seen) {
                (Seen::SomeFile, Seen::File(_)) => *known = seen,
                (Seen::File(_), Seen::SomeFile) => {}
                (before, now) => trail.uncacheable |= before != now,
            }
        }
    }
}

pub(crate) fn in_order<R>(results: Mutex<Vec<(usize, R)>>) -> Vec<R> {
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
