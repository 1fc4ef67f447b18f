//! A shared cache and remote execution, on the Remote Execution API.
//!
//! `results` shares cached results. `executor` turns actions into jobs, `groups` sends those to a worker, and there
//! `runner` carries them out. `client` and `transfer` hold all that is async. The server only ever saves time: whatever
//! it cannot do is done here.

mod client;
mod endpoint;
mod executor;
mod groups;
mod results;
mod runner;
mod transfer;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub use runner::{RUNNER_COMMAND, run_requested};

use self::{client::Client, groups::Executor};
use crate::{Engine, Error, Event, Result, Store};

#[derive(Clone)]
pub struct Options {
    /// `grpc://HOST:PORT` or `grpcs://HOST:PORT`.
    pub url: String,
    /// How many requests to execute may be open at once. With `None`, only results are shared.
    pub execution: Option<usize>,
    /// Put no result into the server's cache.
    pub read_only: bool,
    pub instance: String,
    pub platform: Vec<(String, String)>,
    /// Certificates in PEM, to trust in place of the system's.
    pub authority: Option<PathBuf>,
    pub token: Option<String>,
    /// How long to go on trying a server that has answered before.
    pub patience: Duration,
}

/// Why a request came to nothing.
#[derive(Clone, Debug)]
enum Fault {
    /// This request cannot be served, though others may.
    Declined(String),
    /// No request will be served any more.
    Gone(String),
    /// The user has to change something.
    Fatal(String),
    Stopped,
}

type Served<T> = std::result::Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Declined(error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Declined(error.to_string())
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Declined(format!("the server's answer is damaged: {error}"))
    }
}

pub(crate) struct Remote {
    client: Client,
    executor: Option<Executor>,
    is_gone: AtomicBool,
}

impl Remote {
    /// Nothing connects until there is something to ask.
    pub fn new(options: &Options, store: &Store, interrupted: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self {
            client: Client::new(options.clone(), store.scratch()?.to_owned(), interrupted)?,
            executor: options.execution.map(Executor::new),
            is_gone: AtomicBool::new(false),
        })
    }
}

impl Engine {
    fn server(&self) -> Option<&Remote> {
        self.remote.as_ref().filter(|remote| !remote.is_gone.load(Relaxed))
    }

    /// `None` if there is no server, or if the work of `label` has to be done without it.
    fn on_server<T>(&self, label: &str, request: impl FnOnce(&Remote) -> Served<T>) -> Result<Option<T>> {
        let Some(remote) = self.server() else { return Ok(None) };
        let url = &remote.client.options.url;
        match request(remote) {
            Ok(answer) => return Ok(Some(answer)),
            Err(Fault::Stopped) => return Err(Error::Stopped),
            Err(Fault::Fatal(reason)) => return Err(Error::Remote(format!("`{url}`: {reason}"))),
            Err(Fault::Declined(reason)) => {
                self.explain(label, &format!("not on the server, because {reason}"))
            }
            Err(Fault::Gone(_)) if remote.is_gone.swap(true, Relaxed) => {}
            Err(Fault::Gone(reason)) => {
                self.send(Event::Warning(&format!("the build goes on without `{url}`: {reason}")));
            }
        }
        Ok(None)
    }
}
