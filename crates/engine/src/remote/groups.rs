//! Sends jobs to the server's workers, the short ones in groups.
//!
//! Each remote action is wavekiln's own binary with a request for `runner`, and a flat folder of blobs. That lets
//! several jobs travel in one, and lets a worker prove that its toolchain is the client's.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use prost::Message;

use super::{
    Fault, Served,
    client::{Client, api, own_digest},
    runner::{Job, OUT, PROGRAM, REPLY, REQUEST, RUNNER_COMMAND, Reply},
};
use crate::{Blob, Digest, lock};

/// A request costs a cluster about a second, so shorter actions wait for company.
const GROUP_SECONDS: f64 = 3.0;
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(40);

pub(crate) struct Executor {
    free_slots: Mutex<usize>,
    slot_freed: Condvar,
    waiting: Mutex<VecDeque<Arc<Ticket>>>,
}

pub(super) struct Ticket {
    pub job: Job,
    pub blobs: Vec<Blob>,
    pub program: Blob,
    pub seconds: f64,
    pub intermediate: Option<&'static str>,
    /// With the outputs that were downloaded.
    pub answer: OnceLock<Served<(Reply, BTreeMap<Digest, Blob>)>>,
}

impl Executor {
    pub(super) fn new(slots: usize) -> Self {
        Self { free_slots: Mutex::new(slots), slot_freed: Condvar::new(), waiting: Mutex::default() }
    }

    pub(super) fn submit(
        &self,
        client: &Client,
        ticket: Arc<Ticket>,
    ) -> Served<(Reply, BTreeMap<Digest, Blob>)> {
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
