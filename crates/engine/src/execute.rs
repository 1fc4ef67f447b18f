//! Running a task's steps under the scheduler, and again when memory ran out.

use std::os::unix::process::ExitStatusExt;

use crate::{
    Action, Blob, Cost, Discovered, Error, Event, Outputs, Result, Task,
    local::Sandbox,
    lock,
    record::Usage,
    scheduler::{Permit, Request},
};

impl<'e> Task<'e> {
    /// Runs `action` without asking the cache. Its outputs vanish when they are dropped.
    pub fn execute(&self, action: &Action) -> Result<Outputs> {
        self.execute_remotely(action)?.map_or_else(|| self.execute_here(action), Ok)
    }

    pub(crate) fn execute_here(&self, action: &Action) -> Result<Outputs> {
        if action.inputs.values().any(Blob::is_remote) {
            let inputs = action.inputs.iter().map(|(name, blob)| Ok((name.clone(), self.fetch(blob)?)));
            return self.execute_here(&Action { inputs: inputs.collect::<Result<_>>()?, ..action.clone() });
        }
        let (engine, label) = (self.engine, action.label());
        let measured = engine.store.last_run(&label).and_then(|run| run.cost);
        let mut request = Request {
            kind: action.kind,
            cost: measured.unwrap_or(action.estimate),
            estimated: measured.is_none(),
        };
        loop {
            let permit = self.acquire(request.clone())?;
            let sandbox = Sandbox::new(action, engine.roots(), engine.store.scratch()?)?;
            let (ran, seconds) = self.timed(&label, || {
                permit.end_after(engine.options.time_limit);
                sandbox.run(action, engine.roots(), |pid| permit.watch(pid))
            });
            let (exit, log) = ran?;
            permit.learn_peak(exit.peak_memory);
            let usage =
                Usage { seconds, cpu_seconds: exit.cpu_seconds, memory: exit.peak_memory, remote: false };
            self.log_step(&label, usage);
            if exit.status.success() {
                self.count_run(&label, usage);
                let mut discovered = action
                    .discover
                    .as_ref()
                    .map_or(Ok(Discovered::default()), |find| find(sandbox.path()))?;
                discovered.read.extend(action.reads.iter().cloned());
                self.note(&discovered, sandbox.created)?;
                return Ok(Outputs {
                    files: sandbox.take_outputs(action, engine.store.scratch()?)?,
                    log,
                    cached: false,
                });
            }
            if engine.was_interrupted() {
                return Err(Error::Stopped);
            }
            self.check_time(&label, seconds)?;
            request.estimated = false;
            request.cost.memory = match permit.evicted_at() {
                Some(size) => size.max(request.cost.memory / 2).saturating_mul(2),
                None if exit.status.signal() != Some(libc::SIGKILL) => {
                    return Err(Error::Failed {
                        label,
                        status: exit.status,
                        log: engine.roots().reveal(&log),
                    });
                }
                None if request.cost.memory == u64::MAX => return Err(Error::OutOfMemory { label }),
                None => u64::MAX,
            };
            engine.explain(&label, "it was killed for lack of memory, and will run again with more room");
        }
    }

    /// Does work in this process that is long enough to need a job slot.
    pub fn compute<R>(&self, label: &str, cost: Cost, work: impl FnOnce() -> R) -> Result<R> {
        let _permit = self.acquire(Request { kind: "compute", cost, estimated: false })?;
        let (result, seconds) = self.timed(label, work);
        self.log_step(label, Usage { seconds, cpu_seconds: seconds, memory: cost.memory, remote: false });
        Ok(result)
    }

    pub(crate) fn acquire(&self, request: Request) -> Result<Permit<'e>> {
        // From here on the build may be long, and other builds must be able to prune.
        self.engine.store.scratch()?;
        self.engine.scheduler.acquire(request, || self.mark_under_way())
    }

    /// For a process that has been killed after `seconds`.
    pub(crate) fn check_time(&self, label: &str, seconds: f64) -> Result<()> {
        match self.engine.options.time_limit.map(|limit| limit.as_secs_f64()) {
            Some(limit) if seconds >= limit => {
                Err(Error::TimedOut { label: label.to_owned(), seconds: limit })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn timed<R>(&self, label: &str, work: impl FnOnce() -> R) -> (R, f64) {
        let job = lock(&self.engine.tracker).start_job(self.goal.map(|goal| goal.index), label.to_owned());
        let result = work();
        (result, lock(&self.engine.tracker).finish_job(job))
    }

    pub(crate) fn log_step(&self, label: &str, usage: Usage) {
        self.engine.journal.add_step(label, self.goal.map(|goal| goal.label.as_str()), usage);
    }

    pub(crate) fn count_run(&self, label: &str, usage: Usage) {
        let cost = Cost { seconds: usage.seconds, memory: usage.memory };
        {
            let longest = &mut lock(&self.trail).cost;
            *longest = longest.filter(|longest| longest.seconds > cost.seconds).or(Some(cost));
            let totals = &mut lock(&self.engine.tracker).totals;
            totals.actions_run += 1;
            totals.cpu_seconds += usage.cpu_seconds;
            totals.actions_run_remotely += usize::from(usage.remote);
            totals.peak_memory = totals.peak_memory.max(cost.memory);
        }
        self.engine.send(Event::ActionRan { label, cost });
    }
}
