//! `wavekiln tune`: runs each variant's program on each problem, one at a time on each GPU.

mod gpu;
mod problems;
mod results;

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use engine::{Digest, Goal, Roots};
use gpu::Gpu;
use problems::{Problem, describe};
pub use results::Winners;
use results::{Results, Run, Status};
use toolchain::Toolchain;

use crate::{
    console::{Console, count},
    family::programs::Program,
    manifest::{
        Project,
        build::{Plan, ProjectOptions},
        format::Output,
    },
    session::Session,
};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
/// Saving may take this share of the time, so that a kill costs little however large the file is.
const SAVING_SHARE: u32 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The CSV file of problem sizes [default: each family's `problems`]
    #[arg(long, value_name = "FILE")]
    problems: Option<PathBuf>,
    /// Rank the programs in this folder, such as the pooling sweep's `bin`, and read no manifest
    #[arg(long, value_name = "DIR", requires_all = ["problems", "results"])]
    programs: Option<PathBuf>,
    /// With `--programs`, the JSON file of results. A family's is FAMILY.tuning.json beside the manifest
    #[arg(long, value_name = "FILE", requires = "programs")]
    results: Option<PathBuf>,
    /// Run again what did not pass before
    #[arg(long)]
    retry: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

/// Programs that compete with each other.
struct Field {
    programs: Vec<Program>,
    problems: Vec<Problem>,
    results: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let options = &args.project.build;
    let toolchain = Toolchain::find(&options.toolchain.search())?;
    let roots = toolchain.add_roots(Roots::default())?;
    let fields = match (&args.programs, &args.problems, &args.results) {
        (Some(folder), Some(problems), Some(results)) => {
            ensure!(
                results.extension().is_some_and(|it| it == "json"),
                "`--results` must end in `.json`; a `.csv` goes beside it"
            );
            ensure!(
                results.with_extension("csv").canonicalize().ok() != Some(fs_err::canonicalize(problems)?),
                "the results would replace `{}`; give them another name",
                problems.display()
            );
            let programs = programs_in(folder, &args.project.only)?;
            vec![Field { programs, problems: problems::load(problems)?, results: results.clone() }]
        }
        _ => build_families(args, &toolchain, roots.clone())?,
    };
    let any_target =
        fields.iter().flat_map(|field| &field.programs).flat_map(|program| &program.targets).next();
    let any_target = any_target.context("there is no program to run; `--explain` says why")?;
    let gpus = Session::start(&options.run, roots.clone(), Console::new(true))?
        .run_quietly(|session| gpu::list(session, &toolchain, any_target))?;

    let mut running = options.run.clone();
    let time_limit = *running.time_limit.get_or_insert(DEFAULT_TIME_LIMIT);
    running.jobs = running.jobs.or(gpus.len().try_into().ok());
    let session = Session::start(&running, roots, Console::new(true))?;
    session.run_quietly(|session| {
        fields
            .iter()
            .try_for_each(|field| Tuner { session, gpus: &gpus, field, time_limit, retry: args.retry }.run())
    })
}

fn build_families(args: &Args, toolchain: &Toolchain, roots: Roots) -> Result<Vec<Field>> {
    let (options, project) = (&args.project, Project::load(&args.project.manifest)?);
    let targets = project.targets(&options.arch)?;
    let plan = Plan {
        project: &project,
        options,
        targets: &targets,
        toolchain: Some(toolchain.clone()),
        opencl: None,
    };
    plan.require_targets()?;
    let mut selections = plan.select()?;
    selections.retain(|it| {
        !it.family.is_opencl() && (it.family.spec.main.is_some() || it.family.spec.makes(Output::Programs))
    });
    ensure!(
        !selections.is_empty(),
        "no family gives programs; give a HIP family a `main` that times its kernel"
    );
    let mut fields = Vec::new();
    for family in selections.iter().map(|selection| selection.family) {
        let path =
            args.problems.clone().or(family.spec.problems.as_ref().map(|file| project.folder.join(file)));
        let path = path.with_context(|| {
            format!("`{}` has no problem sizes; give it `problems`, or pass `--problems`", family.name)
        })?;
        fields.push(Field {
            programs: Vec::new(),
            problems: problems::load(&path)?,
            results: project.tuning_path(family),
        });
    }
    // The limit is for the runs, and not for the compiler.
    let mut building = options.build.run.clone();
    building.time_limit = None;
    plan.start(&building, roots)?.run(|session| {
        for (field, selection) in fields.iter_mut().zip(&selections) {
            field.programs = plan.with_family(session, selection, |build| plan.build_programs(build))?;
        }
        Ok(count(fields.iter().map(|field| field.programs.len()).sum(), "program"))
    })?;
    Ok(fields)
}

fn programs_in(folder: &Path, only: &[glob::Pattern]) -> Result<Vec<Program>> {
    let mut programs = BTreeMap::<PathBuf, Vec<_>>::new();
    for found in amdgpu::scan(folder)? {
        if fs_err::metadata(&found.file)?.permissions().mode() & 0o111 != 0 {
            programs.entry(found.file).or_default().push(found.object.target);
        }
    }
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let mut programs = Vec::from_iter(programs.into_iter().map(|(path, targets)| Program {
        variant: name(&path),
        targets,
        path,
    }));
    ensure!(!programs.is_empty(), "`{}` has no program with GPU code; build some first", folder.display());
    crate::family::check_patterns(only, programs.iter().map(|program| program.variant.as_str()))?;
    programs
        .retain(|program| only.is_empty() || only.iter().any(|pattern| pattern.matches(&program.variant)));
    Ok(programs)
}

struct Tuner<'a> {
    session: &'a Session,
    gpus: &'a [Gpu],
    field: &'a Field,
    time_limit: Duration,
    retry: bool,
}

type Queue<'a> = Mutex<VecDeque<(&'a Program, Digest, &'a Problem)>>;

impl<'a> Tuner<'a> {
    fn run(&self) -> Result<()> {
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
