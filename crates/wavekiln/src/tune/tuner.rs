//! Runs what has no result yet, one program at a time on each GPU, and keeps the results saved.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    io::Write,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use engine::{Digest, Goal};

use super::{
    gpu::Gpu,
    problems::{Problem, describe},
    results::{Results, Run, Status},
};
use crate::{console::count, family::programs::Program, session::Session};

/// Saving may take this share of the time, so that a kill costs little however large the file is.
const SAVING_SHARE: u32 = 20;

/// Programs that compete with each other.
pub struct Field {
    pub programs: Vec<Program>,
    pub problems: Vec<Problem>,
    pub results: PathBuf,
}

pub struct Tuner<'a> {
    pub session: &'a Session,
    pub gpus: &'a [Gpu],
    pub field: &'a Field,
    pub time_limit: Duration,
    pub retry: bool,
}

type Queue<'a> = Mutex<VecDeque<(&'a Program, Digest, &'a Problem)>>;

impl<'a> Tuner<'a> {
    pub fn run(&self) -> Result<()> {
        let path = &self.field.results;
        let _lock = lock_beside(path)?;
        let results = if path.exists() { Results::load(path)? } else { Results::default() };
        let mut queues = BTreeMap::new();
        for gpu in self.gpus {
            if let std::collections::btree_map::Entry::Vacant(entry) = queues.entry((&gpu.target, &gpu.name))
            {
                entry.insert(self.still_to_run(gpu, &results)?);
            }
        }
        let ids = Vec::from_iter(queues.keys().map(|(target, _)| target.to_string())).join(", ");
        let runs_here = |program: &Program| {
            program.targets.iter().any(|it| self.gpus.iter().any(|gpu| it.runs_on(&gpu.target)))
        };
        ensure!(
            self.field.programs.iter().any(runs_here),
            "no program has code for {ids}; add that with `--arch`"
        );

        let total: usize = queues.values().filter_map(|queue| Some(queue.lock().ok()?.len())).sum();
        let state = Mutex::new((results, Instant::now(), 0));
        let goal = |gpu: &'a Gpu| Goal { label: gpu.name.clone(), units: 1, estimate: 1.0, work: gpu };
        let finished = self.session.reach(&Vec::from_iter(self.gpus.iter().map(goal)), |task, gpu| {
            let next = || queues[&(&gpu.target, &gpu.name)].lock().ok()?.pop_front();
            while let Some((program, digest, problem)) = next() {
                let label = format!("{} with {}", program.variant, describe(problem));
                let (status, latency_ms, detail) = gpu.run(task, &label, &program.path, problem)?;
                let (results, next_save, done) = &mut *state.lock().map_err(|_| anyhow!("a run panicked"))?;
                *done += 1;
                let said = latency_ms
                    .filter(|_| status == Status::Passed)
                    .map_or(status.word(), |it| format!("{it} ms"));
                self.session.console.line(&format!("[{done}/{total}] {label}: {said} {detail}"));
                results.add(Run {
                    gpu: gpu.target.clone(),
                    device: gpu.name.clone(),
                    problem: problem.clone(),
                    rank: None,
                    variant: program.variant.clone(),
                    status,
                    latency_ms,
                    detail,
                    time_limit_s: self.time_limit.as_secs_f64(),
                    program: digest,
                });
                let now = Instant::now();
                if now >= *next_save {
                    results.save(path)?;
                    *next_save = now + now.elapsed() * SAVING_SHARE;
                }
            }
            Ok(())
        });
        let (results, ..) = state.into_inner().map_err(|_| anyhow!("a run panicked"))?;
        results.save(path)?;
        finished?;
        self.summarise(&results, total)
    }

    fn still_to_run(&self, gpu: &Gpu, results: &Results) -> Result<Queue<'a>> {
        let mut queue = VecDeque::new();
        for program in
            self.field.programs.iter().filter(|it| it.targets.iter().any(|it| it.runs_on(&gpu.target)))
        {
            let digest = Digest::of(fs_err::read(&program.path)?);
            let stands = |run: &Run| {
                let had_less_time =
                    run.status == Status::TimedOut && run.time_limit_s < self.time_limit.as_secs_f64();
                run.program == digest && !had_less_time && (run.status == Status::Passed || !self.retry)
            };
            let is_open = |problem: &&Problem| {
                !results.get(&gpu.target, &gpu.name, problem, &program.variant).is_some_and(stands)
            };
            queue
                .extend(self.field.problems.iter().filter(is_open).map(|problem| (program, digest, problem)));
        }
        Ok(Mutex::new(queue))
    }

    /// Prints the best variant for each of this machine's devices and each problem.
    fn summarise(&self, results: &Results, new_runs: usize) -> Result<()> {
        let names = HashSet::<_>::from_iter(self.field.programs.iter().map(|program| &program.variant));
        let (mut out, mut statuses) = (std::io::stdout().lock(), BTreeMap::<_, usize>::new());
        for mut runs in results.ranked() {
            let is_here =
                |run: &Run| self.gpus.iter().any(|gpu| (&gpu.target, &gpu.name) == (&run.gpu, &run.device));
            runs.retain(|run| {
                is_here(run) && names.contains(&run.variant) && self.field.problems.contains(&run.problem)
            });
            runs.iter().for_each(|run| *statuses.entry(run.status).or_default() += 1);
            let Some(Run { device, problem, variant, status, latency_ms, .. }) = runs.first() else {
                continue;
            };
            let best = latency_ms
                .filter(|_| *status == Status::Passed)
                .map(|latency| format!("{variant}, {latency} ms"));
            writeln!(out, "{device}, {}: {}", describe(problem), best.as_deref().unwrap_or("none passed"))?;
        }
        let counts =
            Vec::from_iter(statuses.iter().map(|(status, runs)| format!("{runs} {}", status.word())))
                .join(", ");
        let path = self.field.results.display();
        self.session.console.line(&format!("{}; in all {counts}; see `{path}`", count(new_runs, "new run")));
        ensure!(
            statuses.contains_key(&Status::Passed),
            "no run passed; `{path}` says why, and `--retry` runs them again"
        );
        Ok(())
    }
}

/// Two tuners would share the GPUs, and each would write over the other's results.
fn lock_beside(results: &Path) -> Result<fs_err::File> {
    let folder = std::path::absolute(results)?.with_file_name("");
    fs_err::create_dir_all(&folder)?;
    let lock = fs_err::File::open(&folder)?;
    let is_taken = matches!(lock.file().try_lock(), Err(std::fs::TryLockError::WouldBlock));
    ensure!(!is_taken, "another `wavekiln tune` is writing results in `{}`; wait for it", folder.display());
    Ok(lock)
}
