//! `wavekiln report`: where the last build's time and memory went.

mod html;
mod trace;

use std::{collections::HashMap, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use engine::{
    Mode, Store,
    record::{Record, Step},
    write_if_changed,
};

use crate::{
    console::{count, duration},
    options::CacheOptions,
    size,
};

#[derive(clap::Args)]
pub struct Args {
    /// A record that `--json` printed [default: that of the last build in this folder, or else of the last of all]
    record: Option<PathBuf>,
    /// Also write one self-contained page with a timeline, a memory plot and the kernels
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a trace for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the whole record as JSON
    #[arg(long)]
    json: bool,
    /// How many rows each list has
    #[arg(long, value_name = "N", default_value_t = 8)]
    top: usize,
    #[command(flatten)]
    cache: CacheOptions,
}

/// A heading, and rows of a figure and what it is about.
type Section = (String, Vec<(String, String)>);

pub fn run(args: &Args) -> Result<()> {
    let record = load(args)?;
    let sections = sections(&record, args.top);
    if let Some(path) = &args.html {
        write_if_changed(path, html::page(&record, &sections)?, Mode::Plain)?;
    }
    if let Some(path) = &args.trace {
        write_if_changed(path, trace::json(&record), Mode::Plain)?;
    }
    let mut out = std::io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&record)?)?);
    }
    writeln!(out, "The last build in `{}` made {}.", record.folder.display(), record.outcome)?;
    for (heading, rows) in sections {
        writeln!(out, "\n{heading}")?;
        rows.iter().try_for_each(|(figure, subject)| writeln!(out, "  {figure:>11}  {subject}"))?;
    }
    Ok(())
}

fn load(args: &Args) -> Result<Record> {
    if let Some(path) = &args.record {
        let record = serde_json::from_slice(&fs_err::read(path)?);
        return record
            .with_context(|| format!("`{}` is not what `wavekiln report --json` prints", path.display()));
    }
    let folder = args.cache.folder()?;
    let record = Store::open(&folder)?.last_build(&std::env::current_dir()?)?;
    record.with_context(|| {
        format!("the cache `{}` has no record of a build; build something first", folder.display())
    })
}

fn sections(record: &Record, top: usize) -> Vec<Section> {
    let largest = |mut rows: Vec<(f64, String)>, show: &dyn Fn(f64) -> String| {
        rows.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        Vec::from_iter(rows.into_iter().take(top).map(|(figure, subject)| (show(figure), subject)))
    };
    let each_job =
        |figure: fn(&Step) -> f64| record.jobs_run().map(|step| (figure(step), step.label.clone())).collect();
    let cpu: f64 = record.jobs_run().map(|step| step.usage.cpu_seconds).sum();
    let totals = vec![
        (duration(record.seconds), format!("from start to end, with up to {}", count(record.jobs, "job"))),
        (duration(cpu), format!("of CPU, in {}", count(record.jobs_run().count(), "step"))),
    ];
    let path = record.critical_path();
    let length = duration(path.iter().map(|step| step.usage.seconds).sum());
    let path = path.iter().map(|step| (duration(step.usage.seconds), step.label.clone()));
    let units =
        sum_by(record.jobs_run().filter_map(|step| Some((step.goal.clone()?, step.usage.cpu_seconds))));
    let memory = format!(
        "Peak memory: {} in all, of a budget of {}",
        size::show(peak(record)),
        size::show(record.memory_budget)
    );
    let cache = format!("Cache: {}, and {} missed", count(record.cache_hits, "hit"), record.misses.len());
    let reasons = sum_by(record.misses.iter().map(|(_, reason)| (reason.clone(), 1.0)));
    let mut sections = vec![
        ("Time".to_owned(), totals),
        (format!("Critical path: {length}, which no number of cores would shorten"), path.collect()),
        ("Costliest units and batches, in CPU time".to_owned(), largest(units, &duration)),
        ("Longest steps".to_owned(), largest(each_job(|step| step.usage.seconds), &duration)),
        (memory, largest(each_job(|step| step.usage.memory as f64), &|bytes| size::show(bytes as u64))),
    ];
    sections.retain(|(_, rows)| !rows.is_empty());
    sections.push((cache, largest(reasons, &|misses| misses.to_string())));
    sections
}

fn sum_by(figures: impl Iterator<Item = (String, f64)>) -> Vec<(f64, String)> {
    let mut sums = HashMap::<_, f64>::new();
    figures.for_each(|(subject, figure)| *sums.entry(subject).or_default() += figure);
    sums.into_iter().map(|(subject, sum)| (sum, subject)).collect()
}

/// A short job can begin and end between two samples.
fn peak(record: &Record) -> u64 {
    let local = record.jobs_run().filter(|step| !step.usage.remote).map(|step| step.usage.memory);
    record.memory.iter().map(|&(_, bytes)| bytes).chain(local).max().unwrap_or(0)
}

/// The jobs in order of their start, each in the first lane that is free then.
fn in_lanes(record: &Record) -> Vec<(usize, &Step)> {
    /// A step's start is worked out from its end, which is noted a moment late.
    const SLACK_SECONDS: f64 = 0.003;
    let (mut steps, mut free_from) = (Vec::from_iter(record.jobs_run()), Vec::new());
    steps.sort_by(|a, b| a.start.total_cmp(&b.start));
    let place = |step: &Step| {
        let lane =
            free_from.iter().position(|&end| end <= step.start + SLACK_SECONDS).unwrap_or(free_from.len());
        free_from.resize(free_from.len().max(lane + 1), 0.0);
        free_from[lane] = step.start + step.usage.seconds;
        lane
    };
    Vec::from_iter(steps.iter().copied().map(place)).into_iter().zip(steps).collect()
}
