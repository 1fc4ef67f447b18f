//! Long-lived processes, for programs that take longer to start than to do one piece of work.
//!
//! A worker's standard input is a socket, on which it reads requests and writes replies, each after its length in four
//! bytes, least significant first. Whatever it prints goes to a log. It ends when its input does. It runs only under a
//! job slot, so there are never more workers than jobs. What it reads is not observed: the caller puts that in the key
//! of a [`Task::memo`].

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
    Action, Cost, Engine, Error, Result, Task,
    local::{Sandbox, cannot_run},
    lock, process,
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

pub struct Worker<'e> {
    engine: &'e Engine,
    label: String,
    child: Child,
    socket: UnixStream,
    sandbox: Sandbox,
    lost: bool,
}

impl<'e> Worker<'e> {
    fn start(engine: &'e Engine, action: &Action) -> Result<Self> {
        let sandbox = Sandbox::new(action, engine.roots(), &engine.store)?;
        let mut command = sandbox.command(action, engine.roots())?;
        let (socket, their_end) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(their_end)).process_group(0);
        let child = command.spawn().map_err(|error| cannot_run(&command, &error))?;
        Ok(Self { engine, label: action.label(), child, socket, sandbox, lost: false })
    }

    pub fn ask(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        if self.engine.scheduler.is_stopped() {
            return Err(Error::Stopped);
        }
        self.exchange(request).or_else(|_| {
            self.lost = true;
            let status = process::status_after_hang_up(Pid::from_child(&self.child))?;
            let log = self.engine.roots().reveal(&self.sandbox.log()?);
            Err(Error::Failed { label: self.label.clone(), status, log })
        })
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.socket.write_all(&u32::try_from(request.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.socket.write_all(request)?;
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_le_bytes(length) as usize];
        self.socket.read_exact(&mut reply)?;
        Ok(reply)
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

impl Task<'_> {
    /// Lends `work` a worker and a job slot for about `seconds`. If the worker has to be killed to keep the memory
    /// budget, `work` starts again with another.
    pub fn with_worker<R, E: From<Error>>(
        &self,
        workers: &Workers,
        label: &str,
        seconds: f64,
        mut work: impl FnMut(&mut Worker) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut cost = Cost { seconds, ..workers.action.estimate };
        loop {
            let permit = self.acquire(Request { kind: workers.action.kind, cost, estimated: false })?;
            let idle = lock(&workers.idle).pop();
            let mut worker = idle.map_or_else(|| Worker::start(workers.engine, &workers.action), Ok)?;
            permit.watch(Some(Pid::from_child(&worker.child)));
            let (result, _) = self.timed(label, || work(&mut worker));
            permit.watch(None);
            lock(&self.engine.tracker).totals.actions_run += 1;
            let evicted_at = permit.evicted_at();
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
}
