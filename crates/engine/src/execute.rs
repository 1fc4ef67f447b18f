//! Running a task's steps under the scheduler, and again when memory ran out.

use std::os::unix::process::ExitStatusExt;

use crate::{
    Action, Cost, Discovered, Error, Event, Outputs, Result, Task,
    local::Sandbox,
    lock,
    scheduler::{Permit, Request},
};

impl<'e> Task<'e> {
    /// Runs `action` without asking the cache. Its outputs vanish when they are dropped.
    pub fn execute(&self, action: &Action) -> Result<Outputs> {
        let (engine, label) = (self.engine, action.label());
        let measured = engine.store.last_run(&label).and_then(|run| run.cost);
        let mut request = Request {
            kind: action.kind,
            cost: measured.unwrap_or(action.estimate),
            estimated: measured.is_none(),
        };
        loop {
            let permit = self.acquire(request.clone())?;
            let sandbox = Sandbox::new(action, engine.roots(), &engine.store)?;
            let (ran, seconds) = self.timed(&label, || sandbox.run(action, engine.roots(), &permit));
            let (exit, log) = ran?;
            permit.learn_peak(exit.peak_memory);
            if exit.status.success() {
                let cost = Cost { seconds, memory: exit.peak_memory };
                self.count_run(&label, cost, exit.cpu_seconds);
                let mut discovered = action
                    .discover
                    .as_ref()
                    .map_or(Ok(Discovered::default()), |find| find(sandbox.path()))?;
                discovered.read.extend(action.reads.iter().cloned());
                self.note(&discovered, sandbox.created)?;
                return Ok(Outputs {
                    files: sandbox.take_outputs(action, &engine.store)?,
                    log,
                    cached: false,
                });
            }
            if engine.was_interrupted() {
                return Err(Error::Stopped);
            }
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
        Ok(self.timed(label, work).0)
    }

    pub(crate) fn acquire(&self, request: Request) -> Result<Permit<'e>> {
        self.engine.scheduler.acquire(request, || self.mark_under_way())
    }

    pub(crate) fn timed<R>(&self, label: &str, work: impl FnOnce() -> R) -> (R, f64) {
        let job = lock(&self.engine.tracker).start_job(self.goal.map(|goal| goal.index), label.to_owned());
        let result = work();
        (result, lock(&self.engine.tracker).finish_job(job))
    }

    fn count_run(&self, label: &str, cost: Cost, cpu_seconds: f64) {
        {
            let longest = &mut lock(&self.trail).cost;
            *longest = longest.filter(|longest| longest.seconds > cost.seconds).or(Some(cost));
            let totals = &mut lock(&self.engine.tracker).totals;
            totals.actions_run += 1;
            totals.cpu_seconds += cpu_seconds;
            totals.peak_memory = totals.peak_memory.max(cost.memory);
        }
        self.engine.send(Event::ActionRan { label, cost });
    }
}
