//! The file of tuning results. It is the user's data, and may stand for days of GPU time.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use amdgpu::Target;
use anyhow::{Context, Result, ensure};
use engine::{Digest, Mode, write_if_changed};
use serde::{Deserialize, Serialize};

use super::problems::{Problem, describe};
use crate::{family::Variant, text_file};

/// A later release must go on reading every earlier version.
const VERSION: u32 = 1;
const MAX_MEGABYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub gpu: Target,
    /// The name that the runtime gives the device.
    pub device: String,
    pub problem: Problem,
    /// Among the runs that passed with this device and problem, from 1.
    pub rank: Option<usize>,
    pub variant: String,
    pub status: Status,
    pub latency_ms: Option<f64>,
    /// What went wrong.
    pub detail: String,
    pub time_limit_s: f64,
    pub program: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    FailedCheck,
    /// The program ended with an error, or reported no time.
    Failed,
    Crashed,
    TimedOut,
}

impl Status {
    pub fn word(self) -> String {
        serde_json::to_value(self).ok().and_then(|word| Some(word.as_str()?.to_owned())).unwrap_or_default()
    }
}

/// The runs that compete: those of one kind of device on one problem.
type Contest = (Target, String, BTreeMap<String, i64>);

#[derive(Default)]
pub struct Results {
    contests: BTreeMap<Contest, BTreeMap<String, Run>>,
}

#[derive(Serialize, Deserialize)]
struct File<Runs> {
    version: u32,
    runs: Runs,
}

fn contest(gpu: &Target, device: &str, problem: &Problem) -> Contest {
    (gpu.clone(), device.to_owned(), problem.clone().into_iter().collect())
}

impl Results {
    pub fn load(path: &Path) -> Result<Self> {
        let text = text_file::read(path, MAX_MEGABYTES)?;
        let damaged = || {
            format!(
                "`{}` holds no tuning results; restore it, or move it away to start again",
                path.display()
            )
        };
        let File::<serde::de::IgnoredAny> { version, .. } =
            serde_json::from_str(&text).with_context(damaged)?;
        ensure!(version <= VERSION, "`{}` is from a later wavekiln; upgrade this one", path.display());
        let mut results = Self::default();
        serde_json::from_str::<File<Vec<Run>>>(&text)
            .with_context(damaged)?
            .runs
            .into_iter()
            .for_each(|run| results.add(run));
        Ok(results)
    }

    pub fn get(&self, gpu: &Target, device: &str, problem: &Problem, variant: &str) -> Option<&Run> {
        self.contests.get(&contest(gpu, device, problem))?.get(variant)
    }

    pub fn add(&mut self, run: Run) {
        self.contests
            .entry(contest(&run.gpu, &run.device, &run.problem))
            .or_default()
            .insert(run.variant.clone(), run);
    }

    /// Each contest's runs, the fastest first.
    pub fn ranked(&self) -> impl Iterator<Item = Vec<Run>> {
        self.contests.values().map(|runs| {
            let mut runs = Vec::from_iter(runs.values().cloned());
            let latency = |run: &Run| run.latency_ms.unwrap_or(f64::INFINITY);
            runs.sort_by(|a, b| a.status.cmp(&b.status).then(latency(a).total_cmp(&latency(b))));
            (1..)
                .zip(&mut runs)
                .for_each(|(rank, run)| run.rank = (run.status == Status::Passed).then_some(rank));
            runs
        })
    }

    /// Writes the JSON, and the CSV beside it.
    pub fn save(&self, path: &Path) -> Result<()> {
        let runs = Vec::from_iter(self.ranked().flatten());
        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record([
            "gpu",
            "device",
            "problem",
            "rank",
            "variant",
            "status",
            "latency_ms",
            "detail",
        ])?;
        for run in &runs {
            let (rank, latency) =
                (run.rank.map(|it| it.to_string()), run.latency_ms.map(|it| it.to_string()));
            let (gpu, problem, status) = (run.gpu.to_string(), describe(&run.problem), run.status.word());
            let cells = [
                &gpu,
                &run.device,
                &problem,
                &rank.unwrap_or_default(),
                &run.variant,
                &status,
                &latency.unwrap_or_default(),
                &run.detail,
            ];
            // A spreadsheet would run a cell that starts as a formula does.
            table.write_record(cells.map(|cell| {
                format!("{}{cell}", if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" })
            }))?;
        }
        write_if_changed(
            path,
            serde_json::to_string_pretty(&File { version: VERSION, runs })? + "\n",
            Mode::Plain,
        )?;
        write_if_changed(&path.with_extension("csv"), table.into_inner()?, Mode::Plain)?;
        Ok(())
    }
}

/// For each kind of device and problem, the best of the variants that a family still has.
pub struct Winners {
    /// The names of a problem's sizes.
    pub columns: Vec<String>,
    runs: Vec<Run>,
}

impl Winners {
    pub fn load(path: &Path, variants: &[Variant]) -> Result<Self> {
        ensure!(path.exists(), "`{}` does not exist; run `wavekiln tune` first", path.display());
        let targets: HashMap<_, _> =
            variants.iter().map(|variant| (&variant.name, &variant.targets)).collect();
        let may_win = |run: &Run| {
            let suits =
                |targets: &&Vec<Target>| targets.is_empty() || targets.iter().any(|it| it.runs_on(&run.gpu));
            run.status == Status::Passed && targets.get(&run.variant).is_some_and(suits)
        };
        let runs =
            Vec::from_iter(Results::load(path)?.ranked().filter_map(|runs| runs.into_iter().find(may_win)));
        let columns = runs.first().map_or(Vec::new(), |run| run.problem.keys().cloned().collect());
        let fits = |run: &Run| {
            run.problem.len() == columns.len()
                && columns.iter().all(|it| run.problem.contains_key(it) && crate::names::is_identifier(it))
        };
        ensure!(
            runs.iter().all(fits),
            "the problems in `{}` differ in their columns; tune again into a new file",
            path.display()
        );
        Ok(Self { columns, runs })
    }

    /// Problems as sizes in the order of the columns, each with its variant.
    pub fn on<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = (Vec<i64>, &'a str)> {
        let own = self.runs.iter().filter(|run| target.runs_on(&run.gpu));
        own.map(|run| (self.columns.iter().map(|column| run.problem[column]).collect(), run.variant.as_str()))
    }
}
