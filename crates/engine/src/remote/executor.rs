//! Runs actions on the server's workers.
//!
//! Each remote action is wavekiln's own binary with a request for `runner`, and a flat folder of blobs. That lets short
//! actions travel in groups, and lets a worker prove that its toolchain is the client's.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    os::unix::fs::MetadataExt,
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use prost::Message;

use super::{
    Fault, Served,
    client::{Client, api, own_digest},
    runner::{Job, OUT, PROGRAM, REPLY, REQUEST, RUNNER_COMMAND, Reply, Staged},
};
use crate::{
    Action, Blob, Digest, Discovered, Error, Outputs, Placement, Result, Task,
    blob::{Place, Unfetched},
    lock,
    observe::{Observations, Seen},
};

/// A request costs a cluster about a second, so shorter actions wait for company.
const GROUP_SECONDS: f64 = 3.0;
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(40);

pub(crate) struct Executor {
    free_slots: Mutex<usize>,
    slot_freed: Condvar,
    waiting: Mutex<VecDeque<Arc<Ticket>>>,
}

struct Ticket {
    job: Job,
    blobs: Vec<Blob>,
    program: Blob,
    seconds: f64,
    intermediate: Option<&'static str>,
    /// With the outputs that were downloaded.
    answer: OnceLock<Served<(Reply, BTreeMap<Digest, Blob>)>>,
}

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
            estimate: action.estimate,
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

impl Executor {
    pub(super) fn new(slots: usize) -> Self {
        Self { free_slots: Mutex::new(slots), slot_freed: Condvar::new(), waiting: Mutex::default() }
    }

    fn submit(&self, client: &Client, ticket: Arc<Ticket>) -> Served<(Reply, BTreeMap<Digest, Blob>)> {
        if ticket.seconds >= GROUP_SECONDS / 2.0 {
            self.in_slot(|| answer(client, std::slice::from_ref(&ticket)));
        } else {
            lock(&self.waiting).push_back(ticket.clone());
            std::thread::sleep(WAIT_FOR_COMPANY);
            // Whoever gets a slot takes the oldest tickets along, its own or not.
            while lock(&self.waiting).iter().any(|other| Arc::ptr_eq(other, &ticket)) {
                self.in_slot(|| answer(client, &self.next_group()));
            }
        }
        ticket.answer.wait().clone()
    }

    fn next_group(&self) -> Vec<Arc<Ticket>> {
        let (mut waiting, mut group, mut seconds) = (lock(&self.waiting), Vec::new(), 0.0);
        while let Some(ticket) = (seconds < GROUP_SECONDS).then(|| waiting.pop_front()).flatten() {
            seconds += ticket.seconds;
            group.push(ticket);
        }
        group
    }

    fn in_slot(&self, work: impl FnOnce()) {
        let free = self.slot_freed.wait_while(lock(&self.free_slots), |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        work();
        *lock(&self.free_slots) += 1;
        self.slot_freed.notify_one();
    }
}

fn answer(client: &Client, group: &[Arc<Ticket>]) {
    if group.is_empty() {
        return;
    }
    let outcome = run_group(client, group).or_else(|fault| match fault {
        // Most often the server has dropped an input.
        Fault::Declined(_) => {
            client.forget_uploads();
            run_group(client, group)
        }
        other => Err(other),
    });
    for (place, ticket) in group.iter().enumerate() {
        let own = outcome.as_ref().map(|(replies, blobs)| (replies[place].clone(), blobs.clone()));
        ticket.answer.get_or_init(|| own.map_err(Fault::clone));
    }
}

fn run_group(client: &Client, group: &[Arc<Ticket>]) -> Served<(Vec<Reply>, BTreeMap<Digest, Blob>)> {
    let request = Blob::new(serde_json::to_vec(&Vec::from_iter(group.iter().map(|ticket| &ticket.job)))?);
    let inputs = group.iter().flat_map(|ticket| &ticket.blobs).map(|blob| (blob.digest.hex(), blob.clone()));
    let mut files = BTreeMap::from_iter(inputs);
    files.extend([(REQUEST.to_owned(), request), (PROGRAM.to_owned(), group[0].program.clone())]);
    let [action, command, root] = describe(&files, &client.options.platform);
    let action_digest = action.digest;
    client.upload(files.into_values().chain([action, command, root]))?;

    let result = client.execute(action_digest)?;
    let reply = result.output_files.iter().find(|file| file.path == REPLY && result.exit_code == 0);
    let Some(digest) = reply.and_then(|file| own_digest(file.digest.as_ref()?)) else {
        let stored =
            result.stderr_digest.as_ref().and_then(own_digest).and_then(|it| client.download([it]).ok());
        let stored = stored.into_iter().flat_map(BTreeMap::into_values).filter_map(|blob| blob.text().ok());
        let said = String::from_utf8_lossy(&result.stderr_raw).into_owned() + &stored.collect::<String>();
        let reason = format!("wavekiln ended with status {} on a worker: {}", result.exit_code, said.trim());
        // A signal may be the worker's lack of memory. Anything else would happen every time.
        return Err(if (1..128).contains(&result.exit_code) {
            Fault::Gone(reason)
        } else {
            Fault::Declined(reason)
        });
    };
    let replies: Vec<Reply> = serde_json::from_slice(&client.download([digest])?[&digest].bytes()?)?;
    if replies.len() != group.len() {
        return Err(Fault::Declined("a worker answered for other actions".to_owned()));
    }
    let mut needed = Vec::new();
    for (ticket, reply) in group.iter().zip(&replies) {
        let Reply::Done { outputs, .. } = reply else { continue };
        let is_needed = |name: &str| ticket.intermediate.is_none_or(|ending| !name.ends_with(ending));
        needed.extend(outputs.iter().filter(|(name, _)| is_needed(name)).map(|(_, &digest)| digest));
    }
    Ok((replies, client.download(needed)?))
}

/// The action, its command and its input root.
// Servers before version 2.1 of the protocol read the deprecated fields.
#[allow(deprecated)]
fn describe(files: &BTreeMap<String, Blob>, platform: &[(String, String)]) -> [Blob; 3] {
    let node = |(name, blob): (&String, &Blob)| api::FileNode {
        name: name.clone(),
        digest: Some(blob.digest.into()),
        is_executable: true,
        node_properties: None,
    };
    let root = api::Directory { files: files.iter().map(node).collect(), ..Default::default() };
    let mut platform = platform.to_vec();
    platform.sort();
    let properties = platform.into_iter().map(|(name, value)| api::platform::Property { name, value });
    let platform = Some(api::Platform { properties: properties.collect() });
    let command = api::Command {
        arguments: vec![format!("./{PROGRAM}"), RUNNER_COMMAND.to_owned()],
        output_paths: vec![OUT.to_owned(), REPLY.to_owned()],
        output_directories: vec![OUT.to_owned()],
        output_files: vec![REPLY.to_owned()],
        platform: platform.clone(),
        ..Default::default()
    };
    let (command, root) = (Blob::new(command.encode_to_vec()), Blob::new(root.encode_to_vec()));
    let action = api::Action {
        command_digest: Some(command.digest.into()),
        input_root_digest: Some(root.digest.into()),
        // The reply may be a failure, or a finding about one worker.
        do_not_cache: true,
        platform,
        ..Default::default()
    };
    [Blob::new(action.encode_to_vec()), command, root]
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
