//! What Tensile makes of a logic file: each solution's record, the parts of its name, and the file's own catalog.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use engine::{Blob, Outputs, Task};
use rmpv::Value;
use serde::{Deserialize, Serialize};

use crate::adapter::{self, Failure};
use crate::generator::Generator;
use crate::logic::Logic;
use crate::value;

const SECONDS_PER_SOLUTION: f64 = 0.003;

pub(crate) struct Derived {
    pub logic: Logic,
    pub outline: Outline,
    /// The solutions' records, one after another, with neither names nor final indices.
    pub records: Blob,
    /// The catalog's tree. With lazy loading it ends in a placeholder.
    pub master: Blob,
    /// The tree that the placeholder stands for.
    pub leaf: Blob,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    /// With lazy loading, the stem of the files that the solutions go to.
    pub leaf_name: Option<String>,
    pub settings: Vec<Setting>,
    pub kernels: Vec<KernelOutline>,
    /// By name, the source and the declaration of each helper kernel.
    pub helpers: BTreeMap<String, (String, String)>,
}

/// A parameter with one of its values.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setting {
    pub parameter: String,
    pub value: String,
    /// How both appear in a name.
    pub abbreviation: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KernelOutline {
    /// The start of its name, or all of it for a custom kernel.
    pub prefix: String,
    pub custom: bool,
    pub assembly: bool,
    pub lanes: u32,
    /// Why Tensile holds the solution to be invalid.
    pub rejection: Option<String>,
    /// Places in [`Outline::settings`], in order of parameter.
    pub settings: Vec<u32>,
}

#[derive(Deserialize)]
struct Reply {
    outline: Outline,
    records: Vec<Value>,
    master: Value,
    leaf: Value,
}

pub(crate) fn all(task: &Task, generator: &Generator, files: Vec<Logic>, lazy: bool) -> Result<Vec<Derived>> {
    // After one failure, the files that are left would only delay its report.
    let failed = AtomicBool::new(false);
    let derived = task.map(&files, |logic| {
        anyhow::ensure!(!failed.load(Relaxed), engine::Error::Stopped);
        let key = generator.key_for(&logic.architecture).with("--lazy-library-loading", lazy);
        let key = key
            .with("the logic's header", logic.header.digest())
            .with("its solutions", logic.bodies.digest());
        let label = format!("derive {}", logic.path.display());
        let pieces = task.memo(Some(&label), &key, |task| derive(task, generator, logic, lazy, &label));
        let pieces = pieces.inspect_err(|_| failed.store(true, Relaxed))?;
        Ok((rmp_serde::from_slice(&pieces.file("outline")?.bytes()?)?, pieces))
    });
    let derived = files.into_iter().zip(crate::build::all_of(derived)?).map(|(logic, (outline, pieces))| {
        let [records, master, leaf] = ["records", "master", "leaf"].map(|name| pieces.file(name).cloned());
        Ok(Derived { logic, outline, records: records?, master: master?, leaf: leaf? })
    });
    derived.collect()
}

impl Derived {
    pub fn settings_of(&self, position: usize) -> impl Iterator<Item = &Setting> {
        self.outline.kernels[position].settings.iter().map(|&place| &self.outline.settings[place as usize])
    }
}

fn derive(task: &Task, generator: &Generator, logic: &Logic, lazy: bool, label: &str) -> Result<Outputs> {
    let seconds = logic.solutions.len() as f64 * SECONDS_PER_SOLUTION;
    let in_file = || format!("cannot derive the solutions of `{}`", logic.path.display());
    let request = {
        let mut solutions = Vec::new();
        rmp::encode::write_array_len(&mut solutions, logic.solutions.len() as u32)?;
        solutions.extend(logic.bodies.bytes()?);
        adapter::request("derive", &[&logic.header.bytes()?[..], &solutions, &value::encode(&lazy.into())])?
    };
    task.ask(&generator.workers, label, seconds, &[request], |replies| {
        let reply: Reply = match adapter::next_reply(replies).with_context(in_file)? {
            Ok(reply) => reply,
            Err(Failure { solution: Some(position), reason }) => {
                return Err(rejected(generator, logic, position, &reason));
            }
            Err(failure) => return Err(failure.into_error().context(in_file())),
        };
        for (position, kernel) in reply.outline.kernels.iter().enumerate() {
            if let Some(reason) = kernel.rejection.as_ref().filter(|_| kernel.assembly && !kernel.custom) {
                return Err(rejected(generator, logic, position, reason));
            }
        }
        let mut records = Vec::new();
        reply.records.iter().for_each(|record| value::append(record, &mut records));
        let pieces = [
            ("outline", rmp_serde::to_vec(&reply.outline)?),
            ("records", records),
            ("master", value::encode(&reply.master)),
            ("leaf", value::encode(&reply.leaf)),
        ];
        Ok(Outputs::from_files(pieces.map(|(name, bytes)| (name, Blob::new(bytes)))))
    })
}

fn rejected(generator: &Generator, logic: &Logic, position: usize, reason: &str) -> anyhow::Error {
    anyhow!(
        "Tensile rejects {}: {reason}; {}",
        logic.place_of(position),
        generator.advice(&logic.architecture)
    )
}
