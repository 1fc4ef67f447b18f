//! Decides when work may start.
//!
//! Threads ask for a permit and block. The longest waiting job that fits gets the next one: there must be a free job
//! slot, a jobserver token if make or Ninja offers them, and room in the memory budget. A running job holds the larger
//! of its expected peak and its size right now. If the real total still passes the budget, the youngest job is killed
//! and asks again with what was learnt about it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Condvar, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rustix::process::Pid;

use crate::{
    Cost, Error, Result, lock,
    neighbours::{Load, Neighbours, Room},
    process,
};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Request {
    pub kind: &'static str,
    pub cost: Cost,
    /// The cost is a guess, which what this build has measured for the kind may correct.
    pub estimated: bool,
}

struct Running {
    expected: u64,
    resident: u64,
    pid: Option<Pid>,
    evicted: bool,
    deadline: Option<Instant>,
}

#[derive(Default)]
struct State {
    next_id: u64,
    /// Longest first, then in order of arrival.
    waiting: BTreeMap<(Reverse<u64>, u64), Request>,
    /// By id, with the order in which they started.
    running: HashMap<u64, (u64, Running)>,
    /// For each kind, the largest ratio of a measured peak to its estimate.
    corrections: HashMap<&'static str, f64>,
    tokens: Vec<jobserver::Acquired>,
    token_requested: bool,
    jobserver: Option<jobserver::HelperThread>,
    neighbours: Option<Neighbours>,
    /// The memory of all running jobs, whenever it had changed much.
    samples: Vec<(Instant, u64)>,
    stopped: bool,
}

pub(crate) struct Scheduler {
    shared: Arc<Shared>,
    monitor: OnceLock<()>,
}

struct Shared {
    jobs: usize,
    memory: OnceLock<u64>,
    interrupted: Arc<AtomicBool>,
    state: Mutex<State>,
    changed: Condvar,
}

impl Scheduler {
    pub fn new(
        jobs: usize,
        memory: Option<u64>,
        jobserver: Option<jobserver::Client>,
        neighbours: Option<Neighbours>,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            jobs,
            memory: memory.map_or_else(OnceLock::new, OnceLock::from),
            interrupted,
            state: Mutex::new(State { neighbours, ..State::default() }),
            changed: Condvar::new(),
        });
        if let Some(client) = jobserver {
            let weak = Arc::downgrade(&shared);
            let helper = client.into_helper_thread(move |token| {
                // After an error no more tokens are requested, and the build goes on with those that it has.
                if let (Some(shared), Ok(token)) = (weak.upgrade(), token) {
                    shared.update(|state| {
                        state.tokens.push(token);
                        state.token_requested = false;
                    });
                }
            })?;
            lock(&shared.state).jobserver = Some(helper);
        }
        Ok(Self { shared, monitor: OnceLock::new() })
    }

    /// Blocks until the job may start. `queued` is called once the job has its place in the queue.
    pub fn acquire(&self, request: Request, queued: impl FnOnce()) -> Result<Permit<'_>> {
        self.monitor.get_or_init(|| self.start_monitor());
        let shared = &*self.shared;
        let id = shared.update(|state| {
            state.next_id += 1;
            state
                .waiting
                .insert((Reverse((request.cost.seconds * 1e3) as u64), state.next_id), request.clone());
            state.next_id
        });
        queued();
        let waiting = |state: &mut State| !state.running.contains_key(&id) && !state.stopped;
        let state =
            shared.changed.wait_while(lock(&shared.state), waiting).unwrap_or_else(PoisonError::into_inner);
        if state.running.contains_key(&id) { Ok(Permit { shared, id, request }) } else { Err(Error::Stopped) }
    }

    /// Lets running jobs finish, and starts no more.
    pub fn stop(&self) {
        self.shared.update(|state| state.stopped = true);
    }

    pub fn is_stopped(&self) -> bool {
        self.shared.interrupted.load(Relaxed) || lock(&self.shared.state).stopped
    }

    pub fn memory_budget(&self) -> u64 {
        self.shared.memory()
    }

    pub fn memory_samples(&self) -> Vec<(Instant, u64)> {
        lock(&self.shared.state).samples.clone()
    }

    fn start_monitor(&self) {
        let weak = Arc::downgrade(&self.shared);
        std::thread::spawn(move || {
            while let Some(shared) = weak.upgrade() {
                shared.sample();
                drop(shared);
                std::thread::sleep(SAMPLE_INTERVAL);
            }
        });
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // Tokens must go back before the process exits. Ending the helper waits for its callback, which takes the lock.
        let helper = lock(&self.shared.state).jobserver.take();
        drop(helper);
        lock(&self.shared.state).tokens.clear();
    }
}

impl Shared {
    fn memory(&self) -> u64 {
        *self.memory.get_or_init(crate::available_memory)
    }

    /// Changes the state, then starts whatever can start.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.stopped |= self.interrupted.load(Relaxed);
        if self.grant(&mut state) || state.stopped {
            self.changed.notify_all();
        }
        result
    }

    fn grant(&self, state: &mut State) -> bool {
        let Some(mut neighbours) = state.neighbours.take() else {
            return self.grant_within(state, Room { jobs: self.jobs, memory: self.memory(), is_alone: true });
        };
        let mut granted = false;
        neighbours.take_turn(self.jobs, self.memory(), |room| {
            granted = self.grant_within(state, room);
            Load { jobs: state.running.len(), memory: state.held() }
        });
        state.neighbours = Some(neighbours);
        granted
    }

    fn grant_within(&self, state: &mut State, room: Room) -> bool {
        let mut granted = false;
        // A jobserver counts the build tool's jobs itself.
        let jobs = if state.jobserver.is_some() { self.jobs } else { room.jobs };
        while !state.stopped && state.running.len() < jobs {
            let (held, is_alone) = (state.held(), room.is_alone && state.running.is_empty());
            let next = state.waiting.iter().map(|(place, request)| (*place, state.expected_memory(request)));
            // A job larger than the whole budget still runs, alone.
            let Some((place, expected)) =
                next.into_iter().find(|(_, needed)| is_alone || held.saturating_add(*needed) <= room.memory)
            else {
                break;
            };
            // The process itself stands for one token.
            if let Some(helper) =
                state.jobserver.as_ref().filter(|_| state.running.len() > state.tokens.len())
            {
                if !std::mem::replace(&mut state.token_requested, true) {
                    helper.request_token();
                }
                break;
            }
            state.waiting.remove(&place);
            state.next_id += 1;
            state.running.insert(
                place.1,
                (state.next_id, Running { expected, resident: 0, pid: None, evicted: false, deadline: None }),
            );
            granted = true;
        }
        state.tokens.truncate(state.running.len().saturating_sub(1));
        granted
    }

    fn sample(&self) {
        let pids: Vec<_> =
            lock(&self.state).running.iter().filter_map(|(id, (_, job))| Some((*id, job.pid?))).collect();
        let sizes =
            pids.into_iter().map(|(id, pid)| (id, process::resident_memory(pid.as_raw_nonzero().get())));
        let sizes: Vec<_> = sizes.collect();
        self.update(|state| {
            for (id, resident) in sizes {
                state.running.entry(id).and_modify(|(_, job)| job.resident = resident);
            }
            let mut live: Vec<_> = state.running.values_mut().filter(|(_, job)| !job.evicted).collect();
            live.sort_by_key(|(started, _)| *started);
            let mut total = 0;
            for (index, (_, job)) in live.into_iter().enumerate() {
                let over_budget = index > 0 && total + job.resident > self.memory();
                match job.pid {
                    Some(pid) if job.deadline.is_some_and(|deadline| Instant::now() > deadline) => {
                        process::kill_group(pid)
                    }
                    Some(pid) if over_budget || self.interrupted.load(Relaxed) => {
                        job.evicted = true;
                        process::kill_group(pid);
                    }
                    _ => total += job.resident,
                }
            }
            if state.samples.last().is_none_or(|&(_, last)| last.abs_diff(total) > (last / 50).max(32 << 20))
            {
                state.samples.push((Instant::now(), total));
            }
        });
    }
}

impl State {
    fn held(&self) -> u64 {
        self.running.values().map(|(_, job)| job.expected.max(job.resident)).fold(0, u64::saturating_add)
    }

    fn expected_memory(&self, request: &Request) -> u64 {
        let correction = self.corrections.get(request.kind).filter(|_| request.estimated).unwrap_or(&1.0);
        (request.cost.memory as f64 * correction * 1.05) as u64
    }
}

pub(crate) struct Permit<'a> {
    shared: &'a Shared,
    id: u64,
    request: Request,
}

impl Permit<'_> {
    pub fn end_after(&self, limit: Option<Duration>) {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        lock(&self.shared.state).running.entry(self.id).and_modify(|(_, job)| job.deadline = deadline);
    }

    pub fn watch(&self, pid: Option<Pid>) {
        lock(&self.shared.state).running.entry(self.id).and_modify(|(_, job)| job.pid = pid);
    }

    /// If the scheduler itself killed the process, how large it was by then.
    pub fn evicted_at(&self) -> Option<u64> {
        lock(&self.shared.state)
            .running
            .get(&self.id)
            .and_then(|(_, job)| job.evicted.then_some(job.resident))
    }

    pub fn learn_peak(&self, peak: u64) {
        if self.request.estimated && self.request.cost.memory > 0 {
            let ratio = peak as f64 / self.request.cost.memory as f64;
            let mut state = lock(&self.shared.state);
            let correction = state.corrections.entry(self.request.kind).or_default();
            *correction = correction.max(ratio);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.shared.update(|state| state.running.remove(&self.id));
    }
}
