//! Takes a recipe through the builds of a working day, beside wavekiln on the command line and through CMake.

use anyhow::Result;

use crate::measure::{Bench, Measure, print_row};

/// A shorter build is repeated, and its median taken.
const SHORT_SECONDS: f64 = 3.0;
const SHORT_RUNS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    CommandLine,
    CMake,
}

const WAYS: [(Way, &str); 2] = [(Way::CommandLine, "command line"), (Way::CMake, "CMake")];

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Cold,
    Idle,
    /// Without outputs, but with the cache of the cold build.
    Warm,
    Edited,
}

const STAGES: [(Stage, &str); 4] = [
    (Stage::Cold, "cold"),
    (Stage::Idle, "nothing to do"),
    (Stage::Warm, "warm cache"),
    (Stage::Edited, "one edit"),
];

impl Way {
    /// Of its outputs.
    pub fn folder(self) -> &'static str {
        if self == Self::CommandLine { "ours" } else { "adopted" }
    }

    pub fn cache(self) -> &'static str {
        if self == Self::CommandLine { "cache" } else { "adopted.cache" }
    }
}

pub trait Recipe {
    /// `None` where the recipe would only repeat its cold build.
    fn baseline(&self, stage: Stage) -> Result<Option<Measure>>;
    /// Its cold time is then within the noise of the baseline's, so the sides take turns.
    fn is_one_kernel(&self) -> bool {
        false
    }
    fn build(&self, way: Way) -> Result<Measure>;
    /// A cold build on the command line with `--share-optimiser`, for the recipes that are measured so.
    fn build_sharing_the_optimiser(&self) -> Result<Option<Measure>> {
        Ok(None)
    }
    /// Configures the folder of [`Way::CMake`].
    fn configure(&self) -> Result<()>;
    fn edit(&self) -> Result<()>;
    /// With what the baseline built last.
    fn compare(&self, workload: &str, way: Way) -> Result<()>;
}

/// Prints a row for each stage and way, and keeps the command line's cold record. Returns the baseline's cold build.
pub fn run(bench: &Bench, recipe: &dyn Recipe) -> Result<Measure> {
    // `make bench COLD=1` takes a third of the time.
    let is_cold_only = std::env::var_os("COLD").is_some();
    let (stages, ways) = if is_cold_only { (&STAGES[..1], &WAYS[..1]) } else { (&STAGES[..], &WAYS[..]) };
    let mut cold = Measure::default();
    for &(stage, words) in stages {
        if stage == Stage::Edited {
            recipe.edit()?;
        }
        let rounds = if stage == Stage::Cold && recipe.is_one_kernel() { 3 } else { 1 };
        let (mut plain, mut ours) = (Vec::new(), [Vec::new(), Vec::new()]);
        for _ in 0..rounds {
            plain.extend(recipe.baseline(stage)?);
            for ((way, _), runs) in ways.iter().copied().zip(&mut ours) {
                let build = || build_afresh(bench, recipe, stage, way);
                runs.push(if stage == Stage::Edited { build()? } else { median_if_short(build)? });
            }
        }
        let is_comparable = !plain.is_empty() && matches!(stage, Stage::Cold | Stage::Edited);
        let baseline = if plain.is_empty() { cold } else { Measure::median(plain) };
        for ((way, interface), runs) in ways.iter().copied().zip(ours) {
            let workload = format!("`{}`, {words}, {interface}", bench.name);
            let ours = Measure::median(runs);
            print_row(&workload, baseline, ours);
            if (stage, way) == (Stage::Cold, Way::CommandLine) {
                println!("<!-- {workload}: wavekiln itself peaked at {} MB -->", ours.own);
            }
            if is_comparable {
                recipe.compare(&workload, way)?;
            }
        }
        if stage == Stage::Cold {
            cold = baseline;
            bench.keep_record(bench.name, Way::CommandLine.cache())?;
            if let Some(shared) = recipe.build_sharing_the_optimiser()? {
                print_row(&format!("`{}`, cold, with `--share-optimiser`", bench.name), baseline, shared);
            }
        }
    }
    Ok(cold)
}

fn build_afresh(bench: &Bench, recipe: &dyn Recipe, stage: Stage, way: Way) -> Result<Measure> {
    if stage == Stage::Cold {
        bench.remove(way.cache())?;
    }
    if matches!(stage, Stage::Cold | Stage::Warm) {
        bench.remove(way.folder())?;
        if way == Way::CMake {
            recipe.configure()?;
        }
    }
    recipe.build(way)
}

pub fn median_if_short(run: impl Fn() -> Result<Measure>) -> Result<Measure> {
    let mut runs = vec![run()?];
    while runs[0].wall < SHORT_SECONDS && runs.len() < SHORT_RUNS {
        runs.push(run()?);
    }
    Ok(Measure::median(runs))
}
