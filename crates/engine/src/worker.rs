//! Long-lived processes, for programs that take longer to start than to do one piece of work.
//!
//! A worker's standard input is a socket, on which it reads requests and writes replies, each after its length in four
//! bytes, least significant first. Whatever it prints goes to a log. It ends when its input does. It runs only under a
//! job slot, so there are never more workers than jobs. What it reads is not observed: the caller puts that in the key
//! of a [`Task::memo`].
//!
//! On another machine it is an ordinary action, whose two further arguments name files to use in place of the socket.

use std::{
    io::{self, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Child,
    sync::Mutex,
};

use rustix::process::Pid;

use crate::{
    Action, Blob, Cost, Engine, Error, Result, Task,
    local::{Sandbox, cannot_run},
    lock, process,
    record::Usage,
    scheduler::Request,
};

/// Workers of one kind. They start when first needed, and end when this is dropped.
pub struct Workers<'e> {
    engine: &'e Engine,
    action: Action,
    idle: Mutex<Vec<Worker<'e>>>,
}

impl<'e> Workers<'e> {
    /// `action` says how to start one, and how much memory it takes.
    pub fn new(engine: &'e Engine, action: Action) -> Self {
        Self { engine, action, idle: Mutex::default() }
    }

    /// Ends the workers that are idle, to free their memory.
    pub fn dismiss(&self) {
        lock(&self.idle).clear();
    }
}

struct Worker<'e> {
    engine: &'e Engine,
    label: String,
    child: Child,
    socket: UnixStream,
    sandbox: Sandbox,
    lost: bool,
}

impl<'e> Worker<'e> {
    fn start(engine: &'e Engine, action: &Action) -> Result<Self> {
        let sandbox = Sandbox::new(action, engine.roots(), engine.store.scratch()?)?;
        let mut command = sandbox.command(action, engine.roots())?;
        let (socket, their_end) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(their_end)).process_group(0);
        let child = command.spawn().map_err(|error| cannot_run(&command, &error))?;
        Ok(Self { engine, label: action.label(), child, socket, sandbox, lost: false })
    }

    fn ask(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        if self.engine.scheduler.is_stopped() {
            return Err(Error::Stopped);
        }
        write_message(&mut self.socket, request).and_then(|()| read_message(&mut self.socket)).or_else(|_| {
            self.lost = true;
            let status = process::status_after_hang_up(Pid::from_child(&self.child))?;
            let log = self.engine.roots().reveal(&self.sandbox.log()?);
            Err(Error::Failed { label: self.label.clone(), status, log })
        })
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        if let Ok(exit) = process::end(Pid::from_child(&self.child)) {
            let totals = &mut lock(&self.engine.tracker).totals;
            totals.cpu_seconds += exit.cpu_seconds;
            totals.peak_memory = totals.peak_memory.max(exit.peak_memory);
        }
    }
}

/// The replies to some requests, each read or asked for when it is wanted.
pub type Replies<'a> = &'a mut dyn Iterator<Item = Result<Vec<u8>>>;

const REQUESTS: &str = "requests";
const REPLIES: &str = "replies";

fn write_message(to: &mut impl Write, message: &[u8]) -> io::Result<()> {
    to.write_all(&u32::try_from(message.len()).map_err(io::Error::other)?.to_le_bytes())?;
    to.write_all(message)
}

fn read_message(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut message = vec![0; u32::from_le_bytes(length) as usize];
    from.read_exact(&mut message)?;
    Ok(message)
}

impl Task<'_> {
    /// Has a worker answer `requests`, which takes about `seconds`, and gives `work` the replies under a job slot. If
    /// the worker has to be killed to keep the memory budget, `work` starts again with another.
    pub fn ask<R, E: From<Error>>(
        &self,
        workers: &Workers,
        label: &str,
        seconds: f64,
        requests: &[Vec<u8>],
        mut work: impl FnMut(Replies) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut cost = Cost { seconds, ..workers.action.estimate };
        if let Some(file) = self.ask_remotely(&workers.action, label, cost, requests)? {
            let mut replies = zstd::Decoder::new(file.reader()?).map_err(Error::Io)?;
            let mut replies = requests.iter().map(|_| Ok(read_message(&mut replies)?));
            return self.compute(label, cost, || work(&mut replies))?;
        }
        loop {
            let permit = self.acquire(Request { kind: workers.action.kind, cost, estimated: false })?;
            let idle = lock(&workers.idle).pop();
            let mut worker = idle.map_or_else(|| Worker::start(workers.engine, &workers.action), Ok)?;
            let pid = Pid::from_child(&worker.child);
            permit.watch(Some(pid));
            let (result, seconds) = self.timed(label, || {
                permit.end_after(self.engine.options.time_limit);
                work(&mut requests.iter().map(|request| worker.ask(request)))
            });
            permit.watch(None);
            let memory = process::resident_memory(pid.as_raw_nonzero().get());
            self.log_step(label, Usage { seconds, cpu_seconds: seconds, memory, remote: false });
            lock(&self.engine.tracker).totals.actions_run += 1;
            let evicted_at = permit.evicted_at();
            if worker.lost {
                self.check_time(label, seconds)?;
            }
            if !worker.lost && evicted_at.is_none() {
                lock(&workers.idle).push(worker);
            }
            match evicted_at {
                _ if self.engine.was_interrupted() => return Err(Error::Stopped.into()),
                Some(size) if result.is_err() => cost.memory = size.max(cost.memory).saturating_mul(2),
                _ => return result,
            }
        }
    }

    fn ask_remotely(
        &self,
        start: &Action,
        label: &str,
        cost: Cost,
        requests: &[Vec<u8>],
    ) -> Result<Option<Blob>> {
        if self.executor().is_none() {
            return Ok(None);
        }
        let mut file = Vec::new();
        requests.iter().try_for_each(|request| write_message(&mut file, request))?;
        let mut action = Action {
            kind: "worker:",
            subject: label.to_owned(),
            outputs: vec![REPLIES.to_owned()],
            packed: Some(REPLIES),
            estimate: Cost { seconds: cost.seconds + start.estimate.seconds, ..cost },
            ..start.clone()
        };
        action.args.extend([REQUESTS, REPLIES].map(String::from));
        action.inputs.insert(REQUESTS.to_owned(), Blob::new(file));
        Ok(self.execute_remotely(&action)?.and_then(|mut outputs| outputs.files.remove(REPLIES)))
    }
}
