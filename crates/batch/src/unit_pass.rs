//! The unit of work and of caching: one source, for one target or the host.

use std::sync::Arc;

use amdgpu::Target;
use engine::{Blob, Cost, Digest, Key, Outputs, Task};
use toolchain::{
    Result,
    headers::SEARCH_OPTIONS,
    job::Job,
    pass::{self, DEFINE_OPTIONS, OUTPUT},
};

use crate::{
    fork::identity,
    text::{pieces::Text, split::Split},
    way::{Cause, Reason},
};

/// A flattened text needs no search path and no forced header, and has no dependencies to list.
const FOR_HEADERS: [&str; 4] = ["-include", "-dependency-file", "-MT", "-isysroot"];
const REFUSAL: &str = "refusal";

/// One of the driver's compiler jobs, as it runs on flattened text.
pub struct Compiler {
    /// As the driver wrote it.
    pub plain_job: Job,
    pub job: Job,
    /// `None` for the host.
    pub target: Option<Target>,
    pub patches_prefetches: bool,
    pub merging: Merging,
    key: Key,
    key_without_defines: Key,
}

#[derive(Clone, Debug)]
pub enum Merging {
    Never(Reason),
    FrontEnd,
    /// The optimiser too, which gives valid code that may not be the same.
    AndOptimiser,
}

impl Compiler {
    pub fn new(
        task: &Task,
        plain_job: &Job,
        target: Option<&Target>,
        patches_prefetches: bool,
        merging: Merging,
    ) -> Result<Self> {
        let job = plain_job.clone().without_options(&FOR_HEADERS).without_options(&SEARCH_OPTIONS.concat());
        let job = job.without(&["-cuid=", "-sys-header-deps", "-MP"]);
        let key_of = |job: &Job| -> Result<Key> {
            let action = identity::anonymous(job).writing(OUTPUT).action("", "", Cost::default());
            Ok(task
                .key(&action)?
                .with("wavekiln", toolchain::own_code(task)?)
                .with("patching prefetches", patches_prefetches)
                .with("what is shared", format!("{merging:?}")))
        };
        let (key, key_without_defines) =
            (key_of(&job)?, key_of(&job.clone().without_options(&DEFINE_OPTIONS))?);
        let (plain_job, target) = (plain_job.clone(), target.cloned());
        Ok(Self { plain_job, job, target, patches_prefetches, merging, key, key_without_defines })
    }

    pub fn subject_of(&self, name: &str) -> String {
        pass::subject(name, self.target.as_ref())
    }

    /// Names the units at these places.
    pub fn subject(&self, units: &[&Loaded], places: &[usize]) -> String {
        self.subject_of(&crate::name_of_several(&units[places[0]].pass.name, places.len()))
    }
}

/// All that decides one relocatable object. The work gets nothing else, so the key cannot miss an input. No group is
/// part of it: however a pass is computed, its result is the same.
pub struct UnitPass {
    /// Only for messages.
    pub name: String,
    pub compiler: Arc<Compiler>,
    pub source: Arc<Split>,
    /// The source's head with its headers in place, packed.
    pub headers: Blob,
}

/// An object whose compilation unit has no id yet, or why the pass needs the plain compile.
pub type PassResult = std::result::Result<Blob, Reason>;

impl UnitPass {
    pub fn key(&self) -> Key {
        let key = self.compiler.key.clone().with("the name of the source", &self.source.path);
        key.with("the text of its headers", self.headers.digest())
            .with("the source", self.source.rest.digest())
    }

    pub fn look_up(&self, task: &Task) -> Result<Option<PassResult>> {
        task.cached(&self.key())?.as_ref().map(decode).transpose()
    }

    /// Returns the result as the cache has it. A refusal is kept only if the pass's own text brought it about.
    pub fn store(&self, task: &Task, result: PassResult) -> Result<PassResult> {
        if result.as_ref().is_err_and(|reason| reason.cause == Cause::Killed) {
            return Ok(result);
        }
        let label =
            format!("{} {}", pass::kind(self.compiler.target.as_ref()), self.compiler.subject_of(&self.name));
        store(task, result.is_ok().then_some(&label), &self.key(), result)
    }

    /// CK's defines change with the list of targets, though most leave a given pass's text as it was. So an object is
    /// also filed under the digest of its expanded text, where that is known.
    fn key_by_expanded_text(&self, text: Digest) -> Key {
        let key = self.compiler.key_without_defines.clone().with("the name of the source", &self.source.path);
        key.with("the expanded text", text).private()
    }

    /// Files what it finds under the pass's own key too.
    pub fn look_up_by_expanded_text(&self, task: &Task, text: Digest) -> Result<Option<PassResult>> {
        let found = task.cached(&self.key_by_expanded_text(text))?;
        found.map(|outputs| store(task, None, &self.key(), decode(&outputs)?)).transpose()
    }

    pub fn store_by_expanded_text(&self, task: &Task, text: Digest, object: &Blob) -> Result<()> {
        store(task, None, &self.key_by_expanded_text(text), Ok(object.clone())).map(drop)
    }
}

fn store(task: &Task, label: Option<&String>, key: &Key, result: PassResult) -> Result<PassResult> {
    let file = match result {
        Ok(object) => (OUTPUT, object),
        Err(reason) => (REFUSAL, Blob::new(serde_json::to_vec(&reason)?)),
    };
    decode(&task.memo::<engine::Error>(label.map(String::as_str), key, |_| Ok(Outputs::from_files([file])))?)
}

fn decode(outputs: &Outputs) -> Result<PassResult> {
    Ok(match outputs.files.get(REFUSAL) {
        Some(reason) => Err(serde_json::from_slice(&reason.bytes()?)?),
        None => Ok(outputs.file(OUTPUT)?.clone()),
    })
}

/// A pass that is not in the cache, with its text.
pub struct Loaded<'a> {
    pub pass: &'a UnitPass,
    /// Its place among the passes that are computed together.
    pub place: usize,
    pub text: Text,
}

impl Loaded<'_> {
    /// Of its front end alone, from the size of its text: CK's 9 MB take about 6 s and 600 MB.
    pub fn estimate(&self) -> Cost {
        let size: usize = self.text.iter().map(|piece| piece.text.len()).sum();
        Cost { seconds: 0.05 + size as f64 / 1.5e6, memory: (100 << 20) + 55 * size as u64 }
    }
}
