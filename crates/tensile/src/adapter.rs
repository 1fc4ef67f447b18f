//! The Rust end of the adapter, which is the Python in `adapter/` that runs inside the user's Tensile.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use engine::{Action, Blob, Cost, Digest, Key, Outputs, Task, Worker, Workers};
use rmpv::Value;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::installation::Installation;
use crate::logic::Logic;
use crate::tools::{self, Tools};
use crate::{Request, value};

const SOURCES: [(&str, &str); 5] = [
    ("main.py", include_str!("../adapter/main.py")),
    ("loading.py", include_str!("../adapter/loading.py")),
    ("versions.py", include_str!("../adapter/versions.py")),
    ("generator.py", include_str!("../adapter/generator.py")),
    ("substitutions.py", include_str!("../adapter/substitutions.py")),
];

/// Variables through which the environment would change what Tensile does.
const WITHHELD_PREFIXES: [&str; 6] = ["TENSILE_", "Tensile_", "CMAKE_", "CCC_", "PYTHONOPTIMIZE", "TMPDIR"];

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
        Ok(Self { description, key, python, bytecode: outputs.file("bytecode")?.clone(), setup })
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
        Ok(Workers::new(task.engine(), action(&self.python, "serve", "Tensile", &setup)?))
    }

    fn setup_for(&self, processors: Vec<String>, answers: BTreeMap<String, bool>) -> Result<Setup> {
        Ok(Setup { processors, answers, bytecode: self.bytecode.bytes()?.into(), ..self.setup.clone() })
    }
}

fn action(python: &str, mode: &'static str, subject: &str, setup: &Setup) -> Result<Action> {
    let mut inputs = BTreeMap::from(SOURCES.map(|(name, text)| (name.to_owned(), Blob::new(text))));
    inputs.insert("setup".to_owned(), Blob::new(rmp_serde::to_vec_named(setup)?));
    // Python needs the user's environment to find itself and its packages.
    let inherited = std::env::vars_os()
        .filter_map(|(name, text)| Some((name.into_string().ok()?, text.into_string().ok()?)));
    let mut env: BTreeMap<_, _> = inherited
        .filter(|(name, _)| !WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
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
    let outputs =
        task.execute(&Action { outputs: outputs.iter().map(|&name| name.into()).collect(), ..action })?;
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

/// Calls a method of the adapter's `Generator` with arguments that are already encoded.
pub(crate) fn call<T: DeserializeOwned>(
    worker: &mut Worker,
    method: &str,
    arguments: &[&[u8]],
) -> Result<Result<T, Failure>> {
    let mut request = Vec::new();
    rmp::encode::write_array_len(&mut request, 2)?;
    rmp::encode::write_str(&mut request, method)?;
    rmp::encode::write_array_len(&mut request, arguments.len() as u32)?;
    request.extend(arguments.concat());
    read_reply(&worker.ask(&request)?)
}

/// Whether kernels are made with the substitutions and the memoising assembler, or as Tensile makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Fast,
    Stock,
}

/// A kernel's text, and for a HIP kernel its declaration.
pub(crate) fn write_kernel(
    worker: &mut Worker,
    logic: &Logic,
    position: usize,
    name: &str,
    way: Way,
) -> Result<(String, String)> {
    let [header, solution] = logic.kernel_input(position)?;
    let arguments =
        [header, solution, name.into(), Value::from(if way == Way::Stock { "stock" } else { "fast" })]
            .map(|item| value::encode(&item));
    call(worker, "write", &arguments.each_ref().map(Vec::as_slice))
        .and_then(|reply| reply.map_err(Failure::into_error))
        .with_context(|| format!("cannot write the kernel for {}", logic.place_of(position)))
}
