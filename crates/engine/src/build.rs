//! One build: what its tasks share.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{
    Blob, Digest, Event, Options, Progress, Result, Roots, Store, Task, lock,
    neighbours::Neighbours,
    observe::{Observations, Observer},
    progress::Tracker,
    record::Journal,
    remote::Remote,
    scheduler::Scheduler,
};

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

    /// The memory for each action, while as many run as can.
    pub fn memory_per_job(&self) -> u64 {
        self.scheduler.memory_budget() / self.options.jobs as u64
    }

    pub fn progress(&self) -> Progress {
        lock(&self.tracker).snapshot(self.options.jobs)
    }

    /// A task for the steps that come before and after the goals.
    pub fn task(&self) -> Task<'_> {
        Task::new(self, None)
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

    pub fn keeps_going(&self) -> bool {
        self.options.keep_going
    }

    pub fn warn(&self, message: &str) {
        self.send(Event::Warning(message));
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
