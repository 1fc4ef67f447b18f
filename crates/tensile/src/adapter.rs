//! The Rust end of the adapter, which is the Python in `adapter/` that runs inside the user's Tensile.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use engine::{Action, Blob, Cost, Digest, Key, Outputs, Placement, Replies, Task, Workers};
use rmpv::Value;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::installation::Installation;
use crate::logic::Logic;
use crate::tools::{self, Tools};
use crate::{Request, value};

const SOURCES: [(&str, &str); 6] = [
    ("main.py", include_str!("../adapter/main.py")),
    ("loading.py", include_str!("../adapter/loading.py")),
    ("versions.py", include_str!("../adapter/versions.py")),
    ("generator.py", include_str!("../adapter/generator.py")),
    ("registers.py", include_str!("../adapter/registers.py")),
    ("substitutions.py", include_str!("../adapter/substitutions.py")),
];

/// What Python needs to find itself and its packages. Other variables could change what Tensile does, or hold secrets.
const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "LANG",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "PYTHONNOUSERSITE",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "ROCM_PATH",
];

/// What this version of Tensile does its own way.
#[derive(Deserialize)]
pub(crate) struct Description {
    pub version: String,
    /// By target, the word in the names of its logic files.
    pub code_names: BTreeMap<String, String>,
    pub processors: Vec<String>,
    pub named_if_varying: Vec<String>,
    pub always_named: Vec<String>,
    pub lazy_only_folder: Option<String>,
    pub extensions: Vec<String>,
    pub default_compiler: String,
    /// The groups of substitutions that may not run, each with the digest of its sources.
    pub unverified: BTreeMap<String, String>,
    pub compresses: bool,
}

/// What the assembler can do for one processor.
#[derive(Deserialize)]
pub(crate) struct Probe {
    answers: BTreeMap<String, bool>,
    pub supported: bool,
    /// Capabilities that Tensile expects for the processor, and did not find.
    pub lacking: Vec<String>,
    /// By wavefront size, the arguments that make `kernel.o`, without the source.
    pub assemble: BTreeMap<u32, Vec<String>>,
    /// The arguments that make `kernels.co`, without the objects.
    pub link: Vec<String>,
    #[serde(skip, default = "nothing")]
    pub digest: Digest,
}

fn nothing() -> Digest {
    Digest::of([])
}

#[derive(Clone, Default, Serialize)]
struct Setup {
    package: String,
    bytecode: serde_bytes::ByteBuf,
    assembler: String,
    hip_version: String,
    code_object_version: String,
    merge_files: bool,
    processors: Vec<String>,
    answers: BTreeMap<String, bool>,
}

#[derive(Deserialize)]
pub(crate) struct Failure {
    /// Its position in the logic file.
    pub solution: Option<usize>,
    pub reason: String,
}

/// Tensile before it has an assembler, which depends on its version.
pub(crate) struct Adapter {
    pub description: Description,
    /// Holds everything but the assembler that affects Tensile's answers.
    pub key: Key,
    python: String,
    /// Python and Tensile's sources, in rooted form.
    reads: Vec<String>,
    bytecode: Blob,
    setup: Setup,
}

impl Adapter {
    pub fn describe(task: &Task, request: &Request, tensile: &Installation) -> Result<Self> {
        let python = tools::text(&request.python)?;
        let adapter = Key::default().with_all("a source", SOURCES.map(|(_, text)| text)).digest();
        let key = Key::new("tensile")
            .with("the adapter", adapter)
            .with("Tensile's sources", tensile.sources)
            .with("Python", task.digest(&python)?);
        let setup = Setup {
            package: task.engine().roots().rooted(&tensile.package)?,
            code_object_version: request.code_object_version.clone(),
            merge_files: request.layout.merges_files(),
            ..Setup::default()
        };
        let outputs = task.memo(Some("describe Tensile"), &key, |task| {
            run_once(task, action(&python, "describe", "Tensile", &setup)?, &["reply", "bytecode"])
        });
        let outputs =
            outputs.with_context(|| format!("cannot load Tensile from `{}`", tensile.package.display()))?;
        let key = key
            .with("--code-object-version", &setup.code_object_version)
            .with("--merge-files", setup.merge_files);
        let description = read_reply(&outputs.file("reply")?.bytes()?)?.map_err(Failure::into_error)?;
        let reads = [&tensile.files[..], std::slice::from_ref(&python)].concat();
        Ok(Self { description, key, python, reads, bytecode: outputs.file("bytecode")?.clone(), setup })
    }

    pub fn use_tools(&mut self, tools: &Tools) -> Result<()> {
        self.setup.assembler = tools::text(&tools.assembler)?;
        self.setup.hip_version = format!("{}.{}.0", tools.hip_version.0, tools.hip_version.1);
        self.key = self.key.clone().with("HIP's version", &self.setup.hip_version);
        Ok(())
    }

    pub fn probe(&self, task: &Task, tools: &Tools, processor: &str) -> Result<Probe> {
        let key = self.key.clone().with("the probed processor", processor);
        let key = key.with("the assembler", tools.assembler_digest);
        let outputs = task.memo(Some(&format!("probe {processor}")), &key, |task| {
            let setup = self.setup_for(vec![processor.to_owned()], BTreeMap::new())?;
            run_once(task, action(&self.python, "probe", processor, &setup)?, &["reply"])
        })?;
        let reply = outputs.file("reply")?;
        let probe = read_reply(&reply.bytes()?)?.map_err(Failure::into_error)?;
        Ok(Probe { digest: reply.digest(), ..probe })
    }

    pub fn workers<'e>(&self, task: &Task<'e>, probes: &BTreeMap<String, Probe>) -> Result<Workers<'e>> {
        let answers = probes.values().flat_map(|probe| probe.answers.clone()).collect();
        let setup = self.setup_for(probes.keys().cloned().collect(), answers)?;
        let action =
            Action { reads: self.reads.clone(), ..action(&self.python, "serve", "Tensile", &setup)? };
        Ok(Workers::new(task.engine(), action))
    }

    fn setup_for(&self, processors: Vec<String>, answers: BTreeMap<String, bool>) -> Result<Setup> {
        Ok(Setup { processors, answers, bytecode: self.bytecode.bytes()?.into(), ..self.setup.clone() })
    }
}

fn action(python: &str, mode: &'static str, subject: &str, setup: &Setup) -> Result<Action> {
    let mut inputs = BTreeMap::from(SOURCES.map(|(name, text)| (name.to_owned(), Blob::new(text))));
    inputs.insert("setup".to_owned(), Blob::new(rmp_serde::to_vec_named(setup)?));
    let mut env = BTreeMap::from_iter(
        INHERITED.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?))),
    );
    env.insert("PYTHONHASHSEED".to_owned(), "0".to_owned());
    Ok(Action {
        kind: if mode == "serve" { "the Python worker for" } else { mode },
        subject: subject.to_owned(),
        args: [python, "main.py", mode].map(String::from).into(),
        env,
        inputs,
        estimate: Cost::new(0.9, 100),
        ..Action::default()
    })
}

/// A refusal is an error here, so that it is not cached.
fn run_once(task: &Task, action: Action, outputs: &[&str]) -> Result<Outputs> {
    let outputs = outputs.iter().map(|&name| name.into()).collect();
    let outputs = task.execute(&Action { outputs, placement: Placement::Here, ..action })?;
    read_reply::<serde::de::IgnoredAny>(&outputs.file("reply")?.bytes()?)?.map_err(Failure::into_error)?;
    Ok(outputs)
}

fn read_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<Result<T, Failure>> {
    rmp_serde::from_slice(reply).context("this version of Tensile gave an answer of an unknown form")
}

impl Failure {
    pub fn into_error(self) -> anyhow::Error {
        anyhow!(self.reason)
    }
}

/// A call of a method of the adapter's `Generator`, with arguments that are already encoded.
pub(crate) fn request(method: &str, arguments: &[&[u8]]) -> Result<Vec<u8>> {
    let mut request = Vec::new();
    rmp::encode::write_array_len(&mut request, 2)?;
    rmp::encode::write_str(&mut request, method)?;
    rmp::encode::write_array_len(&mut request, arguments.len() as u32)?;
    request.extend(arguments.concat());
    Ok(request)
}

pub(crate) fn next_reply<T: DeserializeOwned>(replies: Replies) -> Result<Result<T, Failure>> {
    read_reply(&replies.next().context("the worker did not answer")??)
}

/// Whether kernels are made with the substitutions and the memoising assembler, or as Tensile makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Fast,
    Stock,
}

pub(crate) fn kernel_request(logic: &Logic, position: usize, name: &str, way: Way) -> Result<Vec<u8>> {
    let [header, solution] = logic.kernel_input(position)?;
    let way = Value::from(if way == Way::Stock { "stock" } else { "fast" });
    let arguments = [header, solution, name.into(), way].map(|item| value::encode(&item));
    request("write", &arguments.each_ref().map(Vec::as_slice))
}

/// A kernel's text, and for a HIP kernel its declaration.
pub(crate) fn next_kernel(replies: Replies, logic: &Logic, position: usize) -> Result<(String, String)> {
    next_reply(replies)
        .and_then(|reply| reply.map_err(Failure::into_error))
        .with_context(|| format!("cannot write the kernel for {}", logic.place_of(position)))
}
