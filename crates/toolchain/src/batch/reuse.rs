//! Keeps an edit to a few units of a batch from compiling the device code of all.
//!
//! A unit's code object does not depend on its company, so each is also cached by its own text. Where most are found,
//! only the rest get a device pass. The host pass is always the whole batch's, and tells whether what was found still
//! fits. On any doubt the whole batch is compiled.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use engine::{Blob, Digest, Key, Outputs, Task};

use super::{
    Share,
    back_end::BackEnd,
    device::{self, Findings, Module, Outcome},
    input,
    member::Member,
    source_input, subject,
};
use crate::{
    Result,
    pass::{OUTPUT, Pass},
    passes::Device,
};

/// Beside a cached code object: the kernels that its unit registers, and those of the whole module that it came from.
const OWN: &str = "own";
const COMPANY: &str = "company";

/// For each member, the kernels that its host code registers.
type Registered<'a> = [Share<&'a [String]>];

/// One target's work on a batch, after the part that needs nothing from the host pass.
#[derive(Clone)]
pub(super) struct Begun<'a> {
    back_end: BackEnd<'a>,
    members: &'a [&'a Member],
    exact: bool,
    keys: Vec<Key>,
    /// For each member, what the cache has.
    found: Vec<Option<Outputs>>,
    /// Of the other members, if there are any.
    front_end: Option<Outputs>,
}

fn listed<'k>(kernels: impl IntoIterator<Item = &'k String>) -> Blob {
    Blob::new(String::from_iter(kernels.into_iter().flat_map(|kernel| [kernel, "\n"])))
}

fn all_of<'k>(kernels: &Registered<'k>) -> impl Iterator<Item = &'k String> {
    kernels.iter().flatten().copied().flatten()
}

impl<'a> Begun<'a> {
    /// `texts` has the digest of each member's source.
    pub fn new(
        back_end: BackEnd<'a>,
        members: &'a [&'a Member],
        texts: &[Digest],
        exact: bool,
    ) -> Result<Self> {
        let BackEnd { task, device } = back_end;
        let key = common_key(task, device, members)?.with("exact", exact);
        let keys = Vec::from_iter(texts.iter().map(|text| key.clone().with("the source", text)));
        let found = look_up(task, &keys)?;
        Self { back_end, members, exact, keys, found, front_end: None }.with_front_end()
    }

    fn with_front_end(self) -> Result<Self> {
        let missing = self.missing(self.members);
        let front_end = (!missing.is_empty()).then(|| device::front_end(self.back_end, &input(&missing)));
        Ok(Self { front_end: front_end.transpose()?, ..self })
    }

    /// Of something for each member, what is for those that were not found.
    fn missing<T: Clone>(&self, each: &[T]) -> Vec<T> {
        each.iter().zip(&self.found).filter(|(_, found)| found.is_none()).map(|(it, _)| it.clone()).collect()
    }

    /// Returns a code object for each member.
    pub fn finish(&self, kernels: &Registered) -> Result<Outcome> {
        let is_whole = self.found.iter().all(Option::is_none);
        if is_whole || self.found_ones_fit(kernels)? {
            let (hides_strays, outcome) = self
                .back_end
                .task
                .join(|| self.found_ones_have_strays(kernels), || self.compile_missing(kernels));
            let outcome = outcome?;
            let Findings { has_strays, shows_order, .. } = outcome.findings;
            // A kernel lies where the first unit that names it put it, even if that was in dead code.
            let may_show_company = has_strays || shows_order;
            let stands_alone = !may_show_company && outcome.code_objects.iter().all(Result::is_ok);
            if stands_alone {
                self.keep(&outcome.code_objects, kernels)?;
            }
            if is_whole || (stands_alone && !hides_strays?) {
                return Ok(outcome);
            }
        }
        Self { found: vec![None; self.members.len()], ..self.clone() }.with_front_end()?.finish(kernels)
    }

    fn found_ones_fit(&self, kernels: &Registered) -> Result<bool> {
        for (own, found) in kernels.iter().zip(&self.found) {
            match (own, found) {
                (Err(_), _) => return Ok(false),
                (Ok(own), Some(found)) if found.file(OWN)?.digest() != listed(*own).digest() => {
                    return Ok(false);
                }
                _ => {}
            }
        }
        Ok(true)
    }

    /// A unit may have instantiated any kernel of its former company in dead code. If one of those has lost its last
    /// launch, only the compiler can tell whether a clean build would still have it.
    fn found_ones_have_strays(&self, kernels: &Registered) -> Result<bool> {
        let registered = HashSet::<&str>::from_iter(all_of(kernels).map(String::as_str));
        let (mut is_in_doubt, mut in_doubt) = (HashMap::new(), Vec::new());
        for (member, found) in self.members.iter().zip(&self.found) {
            let Some(company) = found.as_ref().map(|found| found.file(COMPANY)).transpose()? else {
                continue;
            };
            if let Entry::Vacant(entry) = is_in_doubt.entry(company.digest()) {
                entry.insert(company.text()?.lines().any(|kernel| !registered.contains(kernel)));
            }
            in_doubt.extend(is_in_doubt[&company.digest()].then_some(*member));
        }
        if in_doubt.is_empty() {
            return Ok(false);
        }
        device::has_other_kernels(self.back_end, &input(&in_doubt), all_of(kernels).cloned().collect())
    }

    fn compile_missing(&self, kernels: &Registered) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if let Some(front_end) = &self.front_end {
            let members = self.missing(self.members);
            let accepted = members.iter().zip(self.missing(kernels));
            let accepted = accepted.filter_map(|(member, kernels)| Some((&*member.unit.name, kernels.ok()?)));
            let (subject, module) = (&subject(&members), front_end.file(OUTPUT)?);
            outcome = Module { back_end: self.back_end, subject, module, exact: self.exact }
                .compile(&Vec::from_iter(accepted))?;
            outcome.warnings.insert_str(0, if front_end.cached { "" } else { &front_end.log });
        }
        let mut compiled = std::mem::take(&mut outcome.code_objects).into_iter();
        for (found, kernels) in self.found.iter().zip(kernels) {
            outcome.code_objects.extend(match (found, kernels) {
                (_, Err(reason)) => Some(Err(reason.clone())),
                (Some(found), _) => Some(Ok(found.file(OUTPUT)?.clone())),
                (None, _) => compiled.next(),
            });
        }
        Ok(outcome)
    }

    fn keep(&self, code_objects: &[Share<Blob>], kernels: &Registered) -> Result<()> {
        let company = listed(all_of(&self.missing(kernels)));
        let all = self.keys.iter().zip(code_objects.iter().flatten()).zip(kernels.iter().flatten());
        for ((key, code_object), own) in self.missing(&Vec::from_iter(all)) {
            let files = [(OUTPUT, code_object.clone()), (OWN, listed(*own)), (COMPANY, company.clone())];
            self.back_end.task.cache_also(key, &Outputs::from_files(files))?;
        }
        Ok(())
    }
}

fn common_key(task: &Task, device: &Device, members: &[&Member]) -> Result<Key> {
    let empty = source_input(String::new(), String::new(), members);
    let pass = Pass { input: &empty, job: &device.compile, target: None };
    Ok(Key::new("unit's code object")
        .private()
        .with("wavekiln", crate::own_code(task)?)
        .with("the pass", task.key(&pass.action())?.digest())
        .with("the link", device.link_key(task)?))
}

/// Nothing, unless at least half are found: the others lose the company that makes their optimiser cheap.
fn look_up(task: &Task, keys: &[Key]) -> Result<Vec<Option<Outputs>>> {
    let (mut found, mut missing) = (Vec::new(), 0);
    for key in keys {
        let outputs = task.cached(key)?;
        missing += usize::from(outputs.is_none());
        if 2 * missing > keys.len() {
            return Ok(vec![None; keys.len()]);
        }
        found.push(outputs);
    }
    Ok(found)
}
