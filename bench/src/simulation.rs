//! Wall times on 2 to 1,024 cores, simulated from the records that other workloads kept.
//!
//! A record gives each step's CPU time, memory and predecessors. A plain recipe is its measured CPU time in equal jobs.
//! Every core has 4 GB, and transfers and queues cost nothing.

use anyhow::{Context, Result};
use engine::record::{Record, Step, Usage};

use crate::measure::{Bench, Measure, records_folder};

const CORES: [usize; 7] = [2, 8, 32, 64, 128, 256, 1024];
const BYTES_PER_CORE: u64 = 4 << 30;
/// CK has this many shards. Half are taken to be like the light family, and half like the heavy ones.
const SHARDS: usize = 804;

/// For a baseline that was `units` equal compiles.
pub fn keep_baseline(name: &str, baseline: Measure, units: usize) -> Result<()> {
    let usage = Usage {
        cpu_seconds: baseline.cpu / units as f64,
        memory: baseline.largest << 20,
        ..Usage::default()
    };
    let record = Record {
        steps: vec![Step { label: "compile".to_owned(), usage, ..Step::default() }; units],
        ..Record::default()
    };
    Ok(fs_err::write(records_folder()?.join(format!("{name}-plain.json")), serde_json::to_vec(&record)?)?)
}

fn load(name: &str) -> Result<Record> {
    let json = fs_err::read(records_folder()?.join(format!("{name}.json")));
    Ok(serde_json::from_slice(
        &json.context("run pooling, shards-light, shards-heavy, tensile-gfx1100 and tensile-gfx90a first")?,
    )?)
}

/// Independent copies, side by side.
fn copies(parts: &[(&Record, usize)]) -> Record {
    let mut steps = Vec::new();
    for record in parts.iter().flat_map(|&(record, count)| std::iter::repeat_n(record, count)) {
        let offset = steps.len();
        steps.extend(
            record.steps.iter().map(|step| Step {
                after: step.after.iter().map(|it| it + offset).collect(),
                ..step.clone()
            }),
        );
    }
    Record { steps, ..Record::default() }
}

fn shards(ending: &str) -> Result<Record> {
    let (light, heavy) = (load(&format!("shards-light{ending}"))?, load(&format!("shards-heavy{ending}"))?);
    Ok(copies(&[(&light, SHARDS / 2 / 16), (&heavy, SHARDS / 2 / 8)]))
}

/// Upstream was measured only on gfx1100. Its ratio there is applied to each of our steps, which flatters it: it
/// really compiles all of a target's HIP kernels in one process.
fn upstream_tensile(ours: &Record) -> Result<Record> {
    let cpu = |record: &Record| record.jobs_run().map(|step| step.usage.cpu_seconds).sum::<f64>();
    let ratio = cpu(&load("tensile-gfx1100-plain")?) / cpu(&load("tensile-gfx1100")?);
    let mut record = ours.clone();
    record.steps.iter_mut().for_each(|step| step.usage.cpu_seconds *= ratio);
    Ok(record)
}

pub fn run(_: &Bench) -> Result<()> {
    println!(
        "\n| simulated seconds | {} | the recipe wins from |",
        CORES.map(|cores| format!("{cores} cores")).join(" | ")
    );
    println!("|---{}|---|", "|---".repeat(CORES.len()));
    let tensile = load("tensile-gfx90a")?;
    for (name, plain, ours) in [
        ("pooling", load("pooling-plain")?, load("pooling")?),
        ("CK's shards", shards("-plain")?, shards("")?),
        ("Tensile, gfx90a", upstream_tensile(&tensile)?, tensile.clone()),
    ] {
        let seconds = |record: &Record, cores: usize| record.simulate(cores, cores as u64 * BYTES_PER_CORE);
        let row = |record: &Record| CORES.map(|cores| format!("{:.0}", seconds(record, cores))).join(" | ");
        let loses = (2..=1024).step_by(2).find(|&cores| seconds(&plain, cores) < seconds(&ours, cores));
        println!("| {name}, the recipe | {} | |", row(&plain));
        println!(
            "| {name}, wavekiln | {} | {} |",
            row(&ours),
            loses.map_or("never".to_owned(), |cores| format!("{cores} cores"))
        );
    }
    Ok(())
}
