//! What a build did, kept for the report on it.

mod journal;
mod simulate;

use std::path::{Path, PathBuf};

pub(crate) use journal::Journal;
use serde::{Deserialize, Serialize};

use crate::{Digest, Engine, Result, Store};

/// A later release must go on reading every earlier version.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Where it ran.
    pub folder: PathBuf,
    /// What it made, or how it ended.
    pub outcome: String,
    pub seconds: f64,
    pub jobs: usize,
    pub memory_budget: u64,
    pub cache_hits: usize,
    /// In the order in which they ended.
    pub steps: Vec<Step>,
    /// Labels, each with the reason why the cache did not have it.
    pub misses: Vec<(String, String)>,
    /// Seconds since the start, and the bytes that all jobs took from then on.
    pub memory: Vec<(f64, u64)>,
    pub outputs: Vec<PathBuf>,
}

/// A job, or with an empty label a point at which the build waited for several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub label: String,
    pub goal: Option<String>,
    /// Seconds since the start of the build.
    pub start: f64,
    #[serde(flatten)]
    pub usage: Usage,
    /// The earlier steps that it needed.
    pub after: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub memory: u64,
    pub remote: bool,
}

impl Record {
    pub fn jobs_run(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| !step.label.is_empty())
    }

    /// The longest chain of jobs in which each needed the one before. No number of cores makes the build shorter.
    pub fn critical_path(&self) -> Vec<&Step> {
        let mut longest: Vec<(f64, Option<usize>)> = Vec::new();
        let latest = |longest: &[(f64, _)], among: &mut dyn Iterator<Item = usize>| {
            among
                .filter(|&place| place < longest.len())
                .max_by(|&a, &b| longest[a].0.total_cmp(&longest[b].0))
        };
        for step in &self.steps {
            let before = latest(&longest, &mut step.after.iter().copied());
            longest.push((before.map_or(0.0, |before| longest[before].0) + step.usage.seconds, before));
        }
        let chain =
            std::iter::successors(latest(&longest, &mut (0..longest.len())), |&place| longest[place].1);
        let mut path =
            Vec::from_iter(chain.map(|place| &self.steps[place]).filter(|step| !step.label.is_empty()));
        path.reverse();
        path
    }
}

impl Store {
    /// The last build that ran in `folder`, or else the last of all.
    pub fn last_build(&self, folder: &Path) -> Result<Option<Record>> {
        let mut newest = None;
        for entry in fs_err::read_dir(self.root.join("builds"))? {
            let path = entry?.path();
            let modified = std::fs::metadata(&path).and_then(|metadata| metadata.modified()).ok();
            newest = newest.max(Some((path == self.record_path(folder), modified, path)));
        }
        Ok(newest.and_then(|(_, _, path)| serde_json::from_slice(&std::fs::read(path).ok()?).ok()))
    }

    fn record_path(&self, folder: &Path) -> PathBuf {
        self.root.join("builds").join(Digest::of(folder.as_os_str().as_encoded_bytes()).hex())
    }
}

impl Engine {
    /// Makes this the last build of the current folder.
    pub fn save_record(&self, outcome: &str) -> Result<Record> {
        let record = Record {
            version: VERSION,
            folder: std::env::current_dir()?,
            outcome: outcome.to_owned(),
            jobs: self.width(),
            memory_budget: self.scheduler.memory_budget(),
            cache_hits: self.progress().cache_hits,
            outputs: self.published().into_keys().collect(),
            ..self.journal.record(&self.scheduler.memory_samples())
        };
        // Only a path that is not UTF-8 has no JSON, and a build is not to fail for want of its report.
        if let Ok(json) = serde_json::to_vec(&record) {
            self.store.replace(&self.store.record_path(&record.folder), &json)?;
        }
        Ok(record)
    }
}
