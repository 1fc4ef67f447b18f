//! A build's settings, and what it tells its listener.

use std::path::PathBuf;

use crate::{Cost, Roots, remote};

pub struct Options {
    pub cache: PathBuf,
    pub cache_limit: u64,
    pub roots: Roots,
    pub jobs: usize,
    /// By default, what [`crate::available_memory`] says when the first job is to start.
    pub memory: Option<u64>,
    pub jobserver: Option<jobserver::Client>,
    /// Leave room for the other jobs of the make or Ninja that started this process.
    pub shares_with_build_tool: bool,
    pub remote: Option<remote::Options>,
    /// Keep what [`crate::Engine::write_stamp`] needs.
    pub collects_inputs: bool,
    /// An action that runs for longer is stopped, and fails.
    pub time_limit: Option<std::time::Duration>,
    /// The build is one look-up, unless that misses.
    pub is_brief: bool,
    pub keep_going: bool,
    /// Send [`Event::Explanation`]s.
    pub explain: bool,
    pub listener: Box<dyn Fn(Event) + Send + Sync>,
}

#[derive(Debug)]
pub enum Event<'a> {
    Explanation {
        label: &'a str,
        reason: &'a str,
    },
    Warning(&'a str),
    ActionRan {
        label: &'a str,
        cost: Cost,
    },
    /// A goal that the cache could not serve whole has ended.
    GoalBuilt {
        label: &'a str,
        units_done: usize,
        units: usize,
    },
}

impl Options {
    /// One job at a time on this machine, with no limits and no listener.
    pub fn new(cache: PathBuf) -> Self {
        Self {
            cache,
            cache_limit: u64::MAX,
            roots: Roots::default(),
            jobs: 1,
            memory: None,
            jobserver: None,
            shares_with_build_tool: false,
            remote: None,
            collects_inputs: false,
            time_limit: None,
            is_brief: false,
            keep_going: false,
            explain: false,
            listener: Box::new(|_| ()),
        }
    }

    /// How many actions can be under way at once, here or on a server.
    pub(crate) fn width(&self) -> usize {
        self.jobs.max(self.remote.as_ref().and_then(|remote| remote.execution).unwrap_or(0))
    }
}
