//! What every building command does around its own work: starts the engine, shows progress, reports failures.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use batch::{Batch, Batching, Flags, Unit};
use engine::{Blob, Engine, Goal, Jobserver, Roots, Task};
use toolchain::{Source, Toolchain};

use crate::{
    Exit,
    console::{self, Console, count, duration},
    options::RunOptions,
    routes::{Planned, Routes},
    size,
};

static JOBSERVER: OnceLock<Option<Jobserver>> = OnceLock::new();

/// Call it before any file is opened, which could take the number of a descriptor that make did not pass on.
pub fn inherit_jobserver() {
    // SAFETY: nothing else in the process owns a descriptor yet, and the call checks that they are pipes.
    JOBSERVER.get_or_init(|| unsafe { Jobserver::from_env_ext(true) }.client.ok());
}

pub fn has_jobserver() -> bool {
    JOBSERVER.get().is_some_and(Option::is_some)
}

pub struct Session {
    pub engine: Engine,
    pub console: Arc<Console>,
    stamp: Option<PathBuf>,
    /// `--plan` was given.
    pub only_plans: bool,
    /// Of the sources that were planned or compiled.
    pub routes: Routes,
}

/// Far past the longest compile in CK.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(12 * 3600);

/// The status of a process that SIGINT ended, as shells report it.
const INTERRUPTED: u8 = 130;

impl Session {
    /// `roots` are the toolchain's and the source trees'. The base folder is added here.
    pub fn start(options: &RunOptions, roots: Roots, console: Console) -> Result<Self> {
        let console = Arc::new(console);
        let listener = console.clone();
        let engine = Engine::new(engine::Options {
            cache: options.cache.folder()?,
            cache_limit: options.cache.cache_size,
            roots: roots.with(toolchain::BASE_ROOT, options.base()?),
            jobs: options.job_count(),
            memory: options.memory,
            jobserver: JOBSERVER.get().cloned().flatten(),
            shares_with_build_tool: options.stamp.is_some(),
            collects_inputs: options.stamp.is_some(),
            remote: options.remote.for_engine()?,
            time_limit: Some(options.time_limit.unwrap_or(DEFAULT_TIME_LIMIT)),
            is_brief: options.is_brief,
            keep_going: options.keep_going || options.plan,
            explain: options.explain,
            listener: Box::new(move |event| listener.on_event(event)),
        })?;
        engine.stop_on_signals()?;
        Ok(Self {
            engine,
            console,
            stamp: options.stamp.clone(),
            only_plans: options.plan,
            routes: Routes::default(),
        })
    }

    /// Runs `build`, then tidies the cache.
    pub fn run_quietly<R>(&self, build: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let result = self.console.with_progress(&self.engine, || build(self));
        if self.engine.was_interrupted() {
            self.console.line("interrupted; the next build resumes from here");
            return Err(Exit(INTERRUPTED).into());
        }
        let tidied = self.engine.finish();
        let result = result?;
        tidied?;
        Ok(result)
    }

    /// Also sums up. `build` says what it made, such as `3 programs in out/bin`.
    pub fn run(self, build: impl FnOnce(&Self) -> Result<String>) -> Result<()> {
        let made = self.run_quietly(build);
        if self.only_plans {
            return match made {
                Err(error) if !error.is::<Planned>() => Err(error),
                _ => self.routes.print(self.engine.roots()),
            };
        }
        let record = self.engine.save_record(made.as_deref().unwrap_or("nothing, because the build failed"));
        let (made, record) = (made?, record?);
        if let Some(stamp) = &self.stamp {
            self.engine.write_stamp(stamp, &std::env::current_dir()?)?;
        }
        let (progress, took) = (self.engine.progress(), duration(record.seconds));
        if let Some(note) = self.routes.note() {
            self.console.line(&format!("note: {}", self.engine.roots().reveal(&note)));
        }
        let remotely = match progress.actions_run_remotely {
            0 => String::new(),
            actions => format!(" ({actions} remotely)"),
        };
        self.console.line(&match progress.actions_run {
            0 => format!("{made}, all from the cache, in {took}"),
            actions => format!(
                "{made}, in {took}: {} ran{remotely}, with {} of CPU and at most {} each",
                count(actions, "action"),
                duration(progress.cpu_seconds),
                size::show(progress.peak_memory)
            ),
        });
        Ok(())
    }

    /// Works on the goals and shows each failure as it happens.
    pub fn reach<T: Sync, R: Send>(
        &self,
        goals: &[Goal<T>],
        work: impl Fn(&Task, &T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if self.only_plans {
            return Err(Planned.into());
        }
        let results = self
            .engine
            .reach(goals, |task, goal| work(task, goal).map_err(|error| self.report(None, &error)));
        results.into_iter().collect::<Result<_>>().map_err(|_| Exit(1).into())
    }

    pub fn plan(&self, driver: &[String], units: Vec<Unit>, batching: &Batching) -> Result<Vec<Goal<Batch>>> {
        let (task, batching) =
            (self.engine.task(), Batching { ignore_cache: self.only_plans, ..batching.clone() });
        let (batches, notes) = batch::plan(&task, driver, units, &batching)?;
        notes.iter().for_each(|note| self.console.line_once(note));
        if self.only_plans {
            for (batch, routes) in batches.iter().zip(task.map(&batches, |batch| batch.routes(&task))) {
                self.routes.add(batch.units().iter().map(|unit| unit.name.clone()).zip(routes?));
            }
        }
        Ok(batches.into_iter().map(Batch::into_goal).collect())
    }

    /// Compiles the batches, and hands each object to `then` as soon as its batch is done. The results are by unit name.
    pub fn compile<R: Send>(
        &self,
        batches: &[Goal<Batch>],
        then: impl Fn(&Task, &Unit, &Blob) -> Result<R> + Sync,
    ) -> Result<HashMap<String, R>> {
        let results = self.reach(batches, |task, batch| {
            let objects = self.compile_batch(task, batch);
            let results = task.map(&objects, |(unit, object)| {
                let result = then(task, unit, object.as_ref().ok_or(Exit(1))?);
                Ok((unit.name.clone(), result.map_err(|error| self.report(Some(unit), &error))?))
            });
            results.into_iter().collect::<Result<Vec<_>>>()
        })?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Compiles one of wavekiln's own sources. `file_name` also names it in messages.
    pub fn compile_own(
        &self,
        toolchain: &Toolchain,
        file_name: &str,
        text: &str,
        flags: Flags,
    ) -> Result<Blob> {
        let source = Source::Generated { file_name: file_name.to_owned(), text: text.to_owned() };
        let unit = Unit { name: file_name.to_owned(), source, flags: Arc::new(flags), affinity: Vec::new() };
        let batches = self.plan(&toolchain.driver(), vec![unit], &Batching::default())?;
        let objects = self.compile(&batches, |_, _, object| Ok(object.clone()))?;
        objects.into_values().next().context("the source gave no object")
    }

    /// Shows the warnings and errors, and returns the objects that were built.
    pub fn compile_batch<'b>(&self, task: &Task, batch: &'b Batch) -> Vec<(&'b Unit, Option<Blob>)> {
        let compiled = batch.compile(task);
        compiled.warnings.iter().for_each(|text| self.show_compiler_log(text));
        for (unit, route) in batch.units().iter().zip(compiled.routes) {
            if let Some(route) = route {
                self.engine.explain(&unit.name, &format!("compiled {route}"));
                self.routes.add([(unit.name.clone(), route)]);
            }
        }
        let objects = batch.units().iter().zip(compiled.objects);
        objects
            .map(|(unit, object)| (unit, object.map_err(|error| self.report(Some(unit), &error.into())).ok()))
            .collect()
    }

    pub fn show_compiler_log(&self, log: &str) {
        self.console.line_once(&self.engine.roots().reveal(log));
    }

    /// Shows an error now, and stops the build's other parts unless they are to keep going.
    pub fn fail(&self, error: &anyhow::Error) -> anyhow::Error {
        if error.is::<Planned>() {
            return Planned.into();
        }
        self.engine.stop_unless_keeping_going();
        self.report(None, error)
    }

    fn report(&self, unit: Option<&Unit>, error: &anyhow::Error) -> anyhow::Error {
        let is_news = !error.is::<Exit>()
            && !matches!(error.downcast_ref(), Some(engine::Error::Stopped))
            && !error.downcast_ref().is_some_and(toolchain::Error::is_consequence);
        if is_news {
            let message = format!("{error:#}");
            let subject = unit
                .filter(|unit| !message.contains(&unit.name))
                .map_or(String::new(), |unit| format!("{}: ", unit.name));
            self.console.line_once(&console::error_text(&format!("{subject}{message}")));
        }
        Exit(1).into()
    }
}
