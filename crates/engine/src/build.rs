//! One build: its settings, what its tasks share, and the order in which its goals begin.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{
    Blob, Cost, Digest, Error, Progress, Result, Roots, Store, Task, lock,
    neighbours::Neighbours,
    observe::{Observations, Observer},
    progress::Tracker,
    record::Journal,
    remote::{self, Remote},
    scheduler::Scheduler,
    store::LastRun,
};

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
    /// Keep what [`Engine::write_stamp`] needs.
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

/// A part of the build that can go ahead by itself, such as one batch.
pub struct Goal<T> {
    pub label: String,
    /// How many of the things that the user asked for it stands for.
    pub units: usize,
    /// Job seconds, used until the history has a measurement.
    pub estimate: f64,
    pub work: T,
}

pub struct Engine {
    pub(crate) options: Options,
    pub(crate) store: Store,
    pub(crate) scheduler: Scheduler,
    pub(crate) tracker: Mutex<Tracker>,
    pub(crate) journal: Journal,
    pub(crate) remote: Option<Remote>,
    pub(crate) published: Mutex<BTreeMap<PathBuf, Digest>>,
    /// Cached outputs that are only on the server.
    pub(crate) unfetched: Mutex<HashMap<Digest, Blob>>,
    /// Everything that any step observed, if the options ask for it.
    pub(crate) inputs: Option<Mutex<Observations>>,
    /// Sets of observations that were found to hold during this build.
    pub(crate) confirmed: Mutex<HashSet<Digest>>,
    /// How many more threads [`Task::map`] may start.
    pub(crate) spare_threads: AtomicUsize,
    interrupted: Arc<AtomicBool>,
}

/// A task's view of the goal that it works for.
pub(crate) struct GoalState {
    pub index: usize,
    pub label: String,
    /// Set once the goal has work in the scheduler's queue, waits for another build, or has ended.
    pub under_way: OnceLock<()>,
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

impl Engine {
    pub fn new(mut options: Options) -> Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        let store = Store::open_or_substitute(&options.cache, options.is_brief)?;
        if store.stands_in_for.is_some() {
            let folder = options.cache.display();
            (options.listener)(Event::Warning(&format!(
                "the cache in `{folder}` cannot be written, so this build adds nothing to it; WAVEKILN_CACHE chooses another"
            )));
        }
        let neighbours =
            options.shares_with_build_tool.then(|| Neighbours::find(&store)).transpose()?.flatten();
        Ok(Self {
            scheduler: Scheduler::new(
                options.jobs,
                options.memory,
                options.jobserver.take(),
                neighbours,
                interrupted.clone(),
            )?,
            tracker: Mutex::default(),
            journal: Journal::new(),
            remote: options
                .remote
                .as_ref()
                .map(|remote| Remote::new(remote, &store, interrupted.clone()))
                .transpose()?,
            store,
            unfetched: Mutex::default(),
            published: Mutex::default(),
            inputs: options.collects_inputs.then(Mutex::default),
            confirmed: Mutex::default(),
            spare_threads: AtomicUsize::new(4 * options.width() + 8),
            interrupted,
            options,
        })
    }

    /// From now on, Ctrl-C or a request to terminate kills every child and makes the tasks return [`Error::Stopped`].
    /// A second one ends the process at once.
    pub fn stop_on_signals(&self) -> Result<()> {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // `nohup` and a shell's background jobs ignore signals on purpose.
            // SAFETY: with no new action given, the call only fills in `current`, which is plain data.
            let ignored = unsafe {
                let mut current: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut current) == 0
                    && current.sa_sigaction == libc::SIG_IGN
            };
            if !ignored {
                signal_hook::flag::register_conditional_default(signal, self.interrupted.clone())?;
                signal_hook::flag::register(signal, self.interrupted.clone())?;
            }
        }
        Ok(())
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub fn roots(&self) -> &Roots {
        &self.options.roots
    }

    /// How many actions can be under way at once, here or on a server.
    pub fn width(&self) -> usize {
        self.options.width()
    }

    pub fn progress(&self) -> Progress {
        lock(&self.tracker).snapshot(self.options.jobs)
    }

    /// A task for the steps that come before and after the goals.
    pub fn task(&self) -> Task<'_> {
        Task::new(self, None)
    }

    /// Works on the goals, the longest first, and returns their results in the order given.
    ///
    /// Unless the build is to keep going, the first error stops the other goals at their next action.
    pub fn reach<T: Sync, R: Send, E: Send + From<Error>>(
        &self,
        goals: &[Goal<T>],
        work: impl Fn(&Task, &T) -> Result<R, E> + Sync,
    ) -> Vec<Result<R, E>> {
        let history_label = |goal: &Goal<T>| format!("goal {}", goal.label);
        let measured =
            |goal| self.store.last_run(&history_label(goal)).and_then(|run| Some(run.cost?.seconds));
        let mut queue: Vec<_> =
            goals.iter().enumerate().map(|(place, goal)| (place, goal, measured(goal))).collect();
        queue.sort_by(|a, b| b.2.unwrap_or(b.1.estimate).total_cmp(&a.2.unwrap_or(a.1.estimate)));
        let states = queue.iter().map(|(_, goal, measured)| {
            let index = lock(&self.tracker).add_goal(goal.units, measured.unwrap_or(goal.estimate));
            GoalState { index, label: goal.label.clone(), under_way: OnceLock::new() }
        });
        let states: Vec<_> = states.collect();

        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let fork = self.journal.fork();
        let worker = || loop {
            let rank = next.fetch_add(1, Relaxed);
            let Some(&(place, goal, measured)) = queue.get(rank) else { break };
            // Otherwise a short goal could win the race to an idle scheduler.
            if let Some(previous) = rank.checked_sub(1) {
                states[previous].under_way.wait();
            }
            let task = Task::new(self, Some(&states[rank]));
            let result = if self.scheduler.is_stopped() {
                Err(Error::Stopped.into())
            } else {
                fork.branch(|| work(&task, &goal.work))
            };
            if result.is_err() {
                self.stop_unless_keeping_going();
            }
            task.mark_under_way();
            let seconds = lock(&self.tracker).finish_goal(states[rank].index);
            if result.is_ok() && seconds > 0.0 {
                // A run that the cache shortened says little about the next.
                let cost = Some(Cost { seconds: seconds.max(measured.unwrap_or(0.0) * 0.8), memory: 0 });
                let _ =
                    self.store.set_last_run(&history_label(goal), &LastRun { cost, ..LastRun::default() });
                let Progress { units_done, units, .. } = self.progress();
                self.send(Event::GoalBuilt { label: &goal.label, units_done, units });
            }
            lock(&results).push((place, result));
        };
        std::thread::scope(|scope| {
            // More goals than jobs are open, so that short steps of some fill the gaps between long steps of others.
            for _ in 1..goals.len().min(3 * self.options.width()) {
                scope.spawn(worker);
            }
            worker();
        });
        fork.join();
        crate::task::in_order(results)
    }

    /// After a failure. Running actions finish, and no more start.
    pub fn stop_unless_keeping_going(&self) {
        if !self.options.keep_going {
            self.scheduler.stop();
        }
    }

    /// Keeps the cache within its limit. Call it when the outputs have been published.
    pub fn finish(&self) -> Result<()> {
        self.store.tidy(self.options.cache_limit)
    }

    pub fn explain(&self, label: &str, reason: &str) {
        if self.options.explain {
            self.send(Event::Explanation { label, reason: &self.roots().reveal(reason) });
        }
    }

    pub(crate) fn send(&self, event: Event) {
        (self.options.listener)(event);
    }

    pub(crate) fn observer(&self) -> Observer<'_> {
        Observer { roots: self.roots(), stamps: &self.store.stamps }
    }
}
