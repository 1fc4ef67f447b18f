//! Caching a task's steps. A key leads to the sets of observations seen before, and a set that still holds leads to
//! the result.

use std::{io, sync::PoisonError, time::Duration};

use crate::{
    Action, Blob, Digest, Error, Key, Outputs, Result, Task,
    explain::explain,
    lock,
    observe::Observations,
    store::{CachedResult, LastRun},
    task::Trail,
    witness,
};

impl Task<'_> {
    /// The result of `action`, from the cache if possible.
    pub fn run(&self, action: &Action) -> Result<Outputs> {
        self.run_then(action, "", Ok)
    }

    /// Whether [`Self::run`] would find the result in the cache.
    pub fn has_run(&self, action: &Action) -> Result<bool> {
        Ok(self.cached(&self.refined_key(action, "")?)?.is_some())
    }

    /// Gives [`Self::run`] a result that was made in another way, for an action that discovers nothing.
    pub fn file_as_run(&self, action: &Action, outputs: Outputs) -> Result<()> {
        self.memo(Some(&action.label()), &self.refined_key(action, "")?, |_| Ok(outputs)).map(drop)
    }

    fn refined_key(&self, action: &Action, refinement: &str) -> Result<Key> {
        Ok(self.key(action)?.with("the refinement", refinement))
    }

    /// Like [`Self::run`], but caches what `refine` makes of the outputs instead of the outputs themselves.
    /// `refinement` identifies what `refine` does.
    pub fn run_then<E: From<Error>>(
        &self,
        action: &Action,
        refinement: &str,
        refine: impl FnOnce(Outputs) -> Result<Outputs, E>,
    ) -> Result<Outputs, E> {
        let key = self.refined_key(action, refinement)?;
        self.memo(Some(&action.label()), &key, |task| refine(task.execute(action)?))
    }

    pub fn key(&self, action: &Action) -> Result<Key> {
        let mut key = Key::new("action")
            .with_all("the argument", &action.args)
            .with_all("the output", &action.outputs)
            .with_all("the packed output", action.packed);
        for (name, value) in &action.env {
            key = key.with(format!("the variable {name}"), value);
        }
        for (name, blob) in &action.inputs {
            key = key.with(format!("the input `{name}`"), blob.digest);
        }
        action.reads.iter().try_fold(key, |key, path| Ok(key.with(format!("`{path}`"), self.digest(path)?)))
    }

    /// The result of `work`, from the cache if `key` and everything that it observed last time are unchanged.
    ///
    /// While one thread or process works on a key, the others wait for its result. With a `label`, a miss is explained
    /// and remembered in the history. Errors are not cached and leave no observations, so a caller may recover from one
    /// only by doing the same work in another way.
    pub fn memo<E: From<Error>>(
        &self,
        label: Option<&str>,
        key: &Key,
        work: impl FnOnce(&Task) -> Result<Outputs, E>,
    ) -> Result<Outputs, E> {
        let digest = key.digest();
        if let Some(outputs) = self.look_up(digest)? {
            return Ok(outputs);
        }
        let _claim = self.claim(digest)?;
        if let Some(outputs) = self.cached(key)? {
            return Ok(outputs);
        }
        if let Some(label) = label {
            let reason = self.reason_to_run(label, key);
            self.engine.explain(label, &reason);
            self.engine.journal.add_miss(label, self.engine.roots().reveal(&reason));
        }
        let inner = Task { shares: self.shares && key.is_private, ..Task::new(self.engine, self.goal) };
        let result = work(&inner);
        let trail = inner.trail.into_inner().unwrap_or_else(PoisonError::into_inner);
        lock(&self.trail).uncacheable |= trail.uncacheable;
        let outputs = result?;
        Ok(if trail.uncacheable { outputs } else { self.remember(label, key, trail, outputs)? })
    }

    /// The cached result for `key`, if there is one that still holds.
    pub fn cached(&self, key: &Key) -> Result<Option<Outputs>> {
        let digest = key.digest();
        match self.look_up(digest)? {
            None if self.is_shared(key) && self.download_result(digest)? => self.look_up(digest),
            found => Ok(found),
        }
    }

    fn is_shared(&self, key: &Key) -> bool {
        self.shares && !key.is_private
    }

    /// Makes `outputs` the result for `key` too, for as long as what this task has observed so far holds.
    pub fn cache_also(&self, key: &Key, outputs: &Outputs) -> Result<()> {
        let trail = lock(&self.trail).clone();
        if !trail.uncacheable {
            let _claim = self.claim(key.digest())?;
            Task { shares: false, ..Task::new(self.engine, None) }.remember(
                None,
                key,
                trail,
                outputs.clone(),
            )?;
        }
        Ok(())
    }

    /// Does `work` while no other thread or process does so for `key`.
    pub fn exclusively<R, E: From<Error>>(
        &self,
        key: &Key,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let _claim = self.claim(key.digest())?;
        work()
    }

    fn claim(&self, key: Digest) -> Result<crate::store::Claim> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(claim) = self.engine.store.try_claim(key)? {
                return Ok(claim);
            }
            if self.engine.scheduler.is_stopped() {
                return Err(Error::Stopped);
            }
            self.mark_under_way();
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    fn look_up(&self, key: Digest) -> Result<Option<Outputs>> {
        let store = &self.engine.store;
        let _gate = store.hold()?;
        for result in store.results(key) {
            if !self.all_hold(&result.observed) {
                continue;
            }
            let blob =
                |digest| store.blob(digest).or_else(|| lock(&self.engine.unfetched).get(&digest).cloned());
            let files = result.files.into_iter().map(|(name, digest)| Some((name, blob(digest)?)));
            if let Some(files) = files.collect() {
                store.mark_used(key);
                lock(&self.trail).stored.extend(result.observed);
                lock(&self.engine.tracker).totals.cache_hits += 1;
                return Ok(Some(Outputs { files, log: result.log, cached: true }));
            }
        }
        Ok(None)
    }

    pub(crate) fn all_hold(&self, sets: &[Digest]) -> bool {
        let engine = self.engine;
        let open = Vec::from_iter(sets.iter().copied().filter(|set| !lock(&engine.confirmed).contains(set)));
        if open.is_empty() {
            return true;
        }
        let place = witness::place(&engine.store, engine.roots(), &open);
        if engine.inputs.is_some() || !witness::still_true(&place) {
            let Some(all) = open.iter().map(|&set| self.observations(set)).collect::<Option<Vec<_>>>() else {
                return false;
            };
            if all.iter().any(|seen| engine.observer().changes(seen).next().is_some()) {
                return false;
            }
            engine.collect_inputs(all.iter().flatten().map(|(path, &seen)| (path, seen)));
            // It is only a shortcut.
            let _ =
                witness::take(engine.observer(), &all).map(|witness| engine.store.replace(&place, &witness));
        }
        lock(&engine.confirmed).extend(open);
        true
    }

    pub(crate) fn observations(&self, set: Digest) -> Option<Observations> {
        serde_json::from_slice(&self.engine.store.blob(set)?.bytes().ok()?).ok()
    }

    fn remember(
        &self,
        label: Option<&str>,
        key: &Key,
        mut trail: Trail,
        mut outputs: Outputs,
    ) -> Result<Outputs> {
        let store = &self.engine.store;
        let gate = store.hold()?;
        if !trail.direct.is_empty() {
            let json = serde_json::to_vec(&trail.direct).map_err(io::Error::from)?;
            trail.stored.insert(store.add_blob(&Blob::new(json))?.digest);
        }
        for blob in outputs.files.values_mut() {
            *blob = store.add_blob(blob)?;
            if blob.is_remote() {
                lock(&self.engine.unfetched).insert(blob.digest, blob.clone());
            }
        }
        let observed = Vec::from_iter(trail.stored);
        let files = outputs.files.iter().map(|(name, blob)| (name.clone(), blob.digest)).collect();
        let result = CachedResult { observed: observed.clone(), files, log: outputs.log.clone() };
        store.add_result(key.digest(), result.clone())?;
        lock(&self.trail).stored.extend(&observed);
        if let Some(label) = label {
            store.set_last_run(label, &LastRun { key: key.clone(), observed, cost: trail.cost })?;
        }
        drop(gate);
        if self.is_shared(key) {
            self.upload_result(key.digest(), result)?;
        }
        outputs.cached = false;
        Ok(outputs)
    }

    fn reason_to_run(&self, label: &str, key: &Key) -> String {
        let Some(last) = self.engine.store.last_run(label) else { return "it has not run before".to_owned() };
        let observed: Vec<_> = last.observed.iter().filter_map(|&set| self.observations(set)).collect();
        explain(&last.key, key, &observed, self.engine.observer())
    }
}
