//! Runs an action remotely: finds all that it will read, describes it as a job, and takes its outputs back.

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, OnceLock},
};

use super::{
    Fault, Served,
    groups::{Executor, Ticket},
    runner::{Job, Reply, Staged},
};
use crate::{
    Action, Blob, Digest, Discovered, Error, Outputs, Placement, Result, Task,
    blob::{Place, Unfetched},
    lock,
    observe::{Observations, Seen},
};

impl Task<'_> {
    pub(crate) fn executor(&self) -> Option<&Executor> {
        self.engine.server()?.executor.as_ref()
    }

    /// `None` if it has to run here. That goes for one that failed too, so that an error is always this machine's.
    pub(crate) fn execute_remotely(&self, action: &Action) -> Result<Option<Outputs>> {
        let Some(executor) = self.executor() else { return Ok(None) };
        let Some(observed) = self.foresee(action)? else { return Ok(None) };
        if self.engine.scheduler.is_stopped() {
            return Err(Error::Stopped);
        }
        self.mark_under_way();
        let label = action.label();
        let answer = self.engine.on_server(&label, |remote| {
            let ticket = Arc::new(self.ticket(action, &observed)?);
            let (reply, blobs) = self.timed(&label, || executor.submit(&remote.client, ticket)).0?;
            match reply {
                Reply::Done { outputs, log, usage } if is_as_declared(&outputs, action) => Ok((outputs, log, usage, blobs)),
                Reply::Done { .. } => Err(Fault::Declined("its outputs are not the declared ones".to_owned())),
                Reply::Failed(reason) => Err(Fault::Declined(reason)),
                Reply::OtherToolchain(path) => Err(Fault::Fatal(format!(
                    "a worker's `{}` is missing or differs from this machine's\nhint: give the workers the same toolchain in \
                     the same place, or choose them with `--remote-platform`",
                    self.engine.roots().reveal(&path)
                ))),
            }
        })?;
        let Some((outputs, log, usage, blobs)) = answer else { return Ok(None) };
        self.log_step(&label, usage);
        self.count_run(&label, usage);
        self.note_all(observed);
        let (producer, remade) = (Arc::new(action.clone()), Arc::new(Mutex::default()));
        let file = |(name, digest): (String, Digest)| {
            let origin =
                || Unfetched { producer: producer.clone(), name: name.clone(), remade: remade.clone() };
            let blob = blobs.get(&digest).cloned();
            let blob = blob.unwrap_or_else(|| Blob { digest, place: Place::Remote(Arc::new(origin())) });
            (name, blob)
        };
        Ok(Some(Outputs { files: outputs.into_iter().map(file).collect(), log, cached: false }))
    }

    /// A blob that can be read here. Only an action's [`Action::intermediate`] outputs need this.
    pub fn fetch(&self, blob: &Blob) -> Result<Blob> {
        let Place::Remote(origin) = &blob.place else { return Ok(blob.clone()) };
        let downloaded =
            self.engine.on_server(&origin.producer.label(), |it| it.client.download([blob.digest]))?;
        if let Some(blob) = downloaded.and_then(|mut blobs| blobs.remove(&blob.digest)) {
            return Ok(blob);
        }
        let mut remade = lock(&origin.remade);
        let outputs = match &*remade {
            Some(outputs) => outputs,
            None => remade.insert(self.execute_here(&origin.producer)?),
        };
        let differs =
            || Error::Remote(format!("{origin:?} is lost, and differs when made again; build again"));
        outputs.files.get(&origin.name).filter(|new| new.digest == blob.digest).cloned().ok_or_else(differs)
    }

    /// All that the action will look at, if that can be known beforehand.
    fn foresee(&self, action: &Action) -> Result<Option<Observations>> {
        let scout = Task { shares: false, ..Task::new(self.engine, self.goal) };
        match action.placement {
            Placement::Anywhere if action.discover.is_none() => {}
            Placement::Anywhere | Placement::Here => return Ok(None),
            Placement::AfterScan(shorten) => {
                let estimate = crate::Cost::new(0.3, 150);
                let mut scan = Action { kind: "scan", estimate, packed: None, ..action.clone() };
                scan.outputs.clear();
                shorten(&mut scan);
                match scout.memo(None, &scout.key(&scan)?, |task| task.execute_here(&scan)) {
                    Err(Error::Failed { .. }) => return Ok(None),
                    other => other?,
                };
            }
        }
        scout.depend_on(&Discovered { read: action.reads.clone(), ..Discovered::default() })?;
        let trail = lock(&scout.trail).clone();
        let sets: Option<Vec<_>> = trail.stored.iter().map(|&set| self.observations(set)).collect();
        Ok(sets
            .filter(|_| !trail.uncacheable)
            .map(|sets| sets.into_iter().flatten().chain(trail.direct).collect()))
    }

    fn ticket(&self, action: &Action, observed: &Observations) -> Served<Ticket> {
        let roots = self.engine.roots();
        let (expected, to_send): (Observations, Observations) =
            observed.clone().into_iter().partition(|(path, _)| roots.is_installed(path));
        let (mut blobs, mut staged) = (Vec::from_iter(action.inputs.values().cloned()), Vec::new());
        let mut first_names = HashMap::new();
        for (rooted, seen) in to_send {
            let Some(path) = roots.real(&rooted) else { continue };
            let entry = match seen {
                Seen::Absent => continue,
                Seen::Present | Seen::Listing(_) => Staged::Folder,
                Seen::SomeFile => Staged::Empty,
                Seen::File(digest) => {
                    let metadata = fs_err::metadata(&path)?;
                    blobs.push(Blob { digest, place: Place::Stored(path) });
                    match first_names
                        .entry((metadata.dev(), metadata.ino()))
                        .or_insert_with(|| rooted.clone())
                    {
                        first if *first == rooted => Staged::File(digest),
                        first => Staged::SameAs(first.clone()),
                    }
                }
            };
            staged.push((rooted, entry));
        }
        // A file that was only looked for may be one that was read, by another path.
        staged.sort_by_key(|(_, entry)| matches!(entry, Staged::Empty));
        let program = std::env::current_exe()?;
        let digest = self.engine.store.stamps.digest(&program, &fs_err::metadata(&program)?)?;
        let root = |(name, (link, folder)): (&str, (&str, &std::path::Path))| {
            (name.to_owned(), roots.is_installed(link).then(|| folder.to_owned()))
        };
        let job = Job {
            args: action.args.clone(),
            env: action.env.clone(),
            inputs: action.inputs.iter().map(|(name, blob)| (name.clone(), blob.digest)).collect(),
            outputs: action.outputs.clone(),
            packed: action.packed.map(String::from),
            preload: action.preload.map(String::from),
            estimate: action.estimate,
            allocates_much: action.allocates_much,
            time_limit: self.engine.options.time_limit,
            roots: roots.names().zip(roots.links()).map(root).collect(),
            expected,
            staged,
        };
        Ok(Ticket {
            job,
            blobs,
            program: Blob { digest, place: Place::Stored(program) },
            seconds: action.estimate.seconds,
            intermediate: action.intermediate,
            answer: OnceLock::new(),
        })
    }
}

fn is_as_declared(outputs: &BTreeMap<String, Digest>, action: &Action) -> bool {
    let is_in = |name: &str, folder: &str| {
        folder.ends_with('/')
            && name.strip_prefix(folder).is_some_and(|rest| !rest.contains('/') && rest != "..")
    };
    outputs.keys().all(|name| action.outputs.iter().any(|declared| name == declared || is_in(name, declared)))
        && action.outputs.iter().all(|declared| declared.ends_with('/') || outputs.contains_key(declared))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_may_hold_only_the_declared_outputs() {
        let action = Action { outputs: vec!["a.o".to_owned(), "out/".to_owned()], ..Action::default() };
        let accepts = |names: &[&str]| {
            is_as_declared(&names.iter().map(|&name| (name.to_owned(), Digest::of(""))).collect(), &action)
        };
        assert!(accepts(&["a.o"]) && accepts(&["a.o", "out/x"]));
        for names in
            [&["out/x"][..], &["a.o", "b.o"], &["a.o", "out/../x"], &["a.o", "/etc/x"], &["a.o", "out/.."]]
        {
            assert!(!accepts(names), "{names:?}");
        }
    }
}
