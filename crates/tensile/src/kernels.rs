//! Assembly kernels, from a solution to a relocatable object. Each is cached by itself, under a placeholder name.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use engine::{Blob, Cost, Digest, Key, Outputs, Task};
use toolchain::Step;

use crate::adapter::{Way, kernel_request, next_kernel};
use crate::assembler::{Memory, NotUnderstood, same_object};
use crate::generator::Generator;
use crate::plan::{Plan, Solution};
use crate::tools::Assembler;

pub(crate) const PLACEHOLDER: &str = "wavekiln_kernel";
pub(crate) const SECONDS_PER_KERNEL: f64 = 0.06;

/// Enough that one run of the real assembler is a small part of a batch.
const BATCH_SIZE: usize = 32;
const MIN_SAMPLE: usize = 3;
const KERNELS_PER_SAMPLED: usize = 200;

pub(crate) struct Kernels<'a, 'e> {
    generator: &'a Generator<'e>,
    plan: &'a Plan,
    /// By processor.
    pub assemblers: BTreeMap<&'a str, Assembler>,
    /// By the digest of the assembler's command.
    memories: BTreeMap<Digest, Memory>,
    /// By file, what all of its kernels depend on.
    contexts: Vec<Digest>,
    pub written: AtomicUsize,
    /// How many of those the memoising assembler left to the real one.
    pub not_understood: AtomicUsize,
}

/// A kernel on its way through a batch.
struct Written {
    text: Digest,
    /// The text, if the memoising assembler does not have it.
    for_real_assembler: Option<Blob>,
}

impl<'a, 'e> Kernels<'a, 'e> {
    pub fn new(task: &Task, generator: &'a Generator<'e>, plan: &'a Plan) -> Result<Self> {
        let mut assemblers = BTreeMap::new();
        for kernels in plan.assembled.values() {
            let processor = plan.processor(kernels[0]);
            if !assemblers.contains_key(processor) {
                assemblers.insert(processor, generator.tools.assembler(task, generator.probe(processor)?)?);
            }
        }
        let commands = assemblers.values().flat_map(|assembler| assembler.assemble.values());
        let memories = commands.map(|(_, digest)| (*digest, Memory::default())).collect();
        let contexts =
            plan.files.iter().map(|file| generator.key_for(&file.logic.architecture).digest()).collect();
        Ok(Self {
            generator,
            plan,
            assemblers,
            memories,
            contexts,
            written: 0.into(),
            not_understood: 0.into(),
        })
    }

    fn command(&self, kernel: Solution) -> Result<&(Step, Digest)> {
        let lanes = self.plan.kernel(kernel).lanes;
        let command = self.assemblers[self.plan.processor(kernel)].assemble.get(&lanes);
        command.with_context(|| {
            format!("{} has {lanes} lanes in a wavefront; use 32 or 64", self.plan.place_of(kernel))
        })
    }

    pub fn key(&self, kernel: Solution, way: Way) -> Result<Key> {
        let key = Key::new("tensile kernel").private().with("Tensile", self.contexts[kernel.file]);
        let key = key.with("the assembler", self.command(kernel)?.1).with("the way", format!("{way:?}"));
        Ok(key.with("the solution", self.plan.content(kernel)))
    }

    pub fn cached(&self, task: &Task, kernel: Solution, way: Way) -> Result<Option<Blob>> {
        Ok(task.cached(&self.key(kernel, way)?)?.and_then(|mut outputs| outputs.files.remove("object")))
    }

    /// Groups kernels that one assembler command serves, and that come from one file.
    pub fn batches(&self, kernels: &[Solution]) -> Vec<Vec<Solution>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &kernel in kernels {
            groups.entry((kernel.file, self.plan.kernel(kernel).lanes)).or_default().push(kernel);
        }
        let even_size = |count: usize| count.div_ceil(count.div_ceil(BATCH_SIZE));
        groups.values().flat_map(|group| group.chunks(even_size(group.len()))).map(<[_]>::to_vec).collect()
    }

    pub fn label(&self, batch: &[Solution]) -> String {
        let file = self.plan.files[batch[0].file].logic.path.file_name().unwrap_or_default().display();
        format!("{file} ({}) from solution {}", self.plan.processor(batch[0]), batch[0].position)
    }

    pub fn build(&self, task: &Task, batch: &[Solution], way: Way) -> Result<Vec<Blob>> {
        let keys = batch.iter().map(|&kernel| self.key(kernel, way)).collect::<Result<Vec<_>>>()?;
        // The batch has a key of its own so that another build, which wants the same kernels now, waits for them.
        let key = Key::new("tensile batch").with_all("a kernel", keys.iter().map(Key::digest));
        let outputs =
            task.memo(Some(&format!("write {}", self.label(batch))), &key, |task| -> Result<_> {
                let objects = self.make(task, batch, way)?.into_iter().map(|(_, object)| object);
                Ok(Outputs::from_files(
                    objects.enumerate().map(|(place, object)| (place.to_string(), object)),
                ))
            })?;
        let objects = keys.iter().enumerate().map(|(place, key)| {
            let object = outputs.file(&place.to_string())?;
            task.memo::<engine::Error>(None, key, |_| Ok(Outputs::from_files([("object", object.clone())])))?;
            Ok(object.clone())
        });
        objects.collect()
    }

    /// Makes a sample of `kernels` both ways. Describes the first difference, if there is one.
    pub fn check(&self, task: &Task, kernels: &[Solution]) -> Result<(usize, Option<String>)> {
        let size = (MIN_SAMPLE + kernels.len() / KERNELS_PER_SAMPLED).min(kernels.len());
        let sample =
            Vec::from_iter((0..size).map(|place| kernels[(2 * place + 1) * kernels.len() / (2 * size)]));
        let differences = task.map(&sample, |&kernel| -> Result<_> {
            let (stock_text, stock_object) = self.make(task, &[kernel], Way::Stock)?.remove(0);
            let stage = match self.make(task, &[kernel], Way::Fast).map(|mut made| made.remove(0)) {
                // Only what Tensile itself raises is a verdict. A full disk or a killed process is not.
                Err(error) if error.is::<engine::Error>() || error.is::<std::io::Error>() => {
                    return Err(error);
                }
                Err(_) => "cannot write",
                Ok((text, _)) if text != stock_text => "writes another text for",
                Ok((_, object)) if !same_object(&object.bytes()?, &stock_object.bytes()?) => {
                    "assembles another object for"
                }
                Ok(_) => return Ok(None),
            };
            Ok(Some(format!("the fast way {stage} {}", self.plan.place_of(kernel))))
        });
        for counter in [&self.written, &self.not_understood] {
            counter.store(0, Relaxed);
        }
        Ok((size, differences.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().next()))
    }

    /// Returns the digest of each kernel's text, and its object.
    fn make(&self, task: &Task, kernels: &[Solution], way: Way) -> Result<Vec<(Digest, Blob)>> {
        let (command, digest) = self.command(kernels[0])?;
        let (label, seconds) = (self.label(kernels), kernels.len() as f64 * SECONDS_PER_KERNEL);
        let requests = kernels
            .iter()
            .map(|&kernel| kernel_request(self.plan.logic(kernel), kernel.position, PLACEHOLDER, way));
        let requests = requests.collect::<Result<Vec<_>>>()?;
        let (written, batch) =
            task.ask(&self.generator.workers, &format!("write {label}"), seconds, &requests, |replies| {
                let mut batch = self.memories[digest].batch();
                let written = kernels.iter().map(|&kernel| {
                    let (text, _) = next_kernel(replies, self.plan.logic(kernel), kernel.position)?;
                    let taken = way == Way::Fast
                        && batch.add(&text).inspect_err(|why| self.explain(task, kernel, why)).is_ok();
                    Ok(Written {
                        text: Digest::of(&text),
                        for_real_assembler: (!taken).then(|| Blob::new(text)),
                    })
                });
                anyhow::Ok((written.collect::<Result<Vec<_>>>()?, batch))
            })?;
        self.written.fetch_add(kernels.len(), Relaxed);

        // If the question fails, each kernel goes to the real assembler, whose error then names the one at fault.
        let answer =
            match batch.question().map(|question| assemble(task, command, &label, Blob::new(question))) {
                Some(Ok(answer)) => batch.finish(&answer.bytes()?),
                None | Some(Err(engine::Error::Failed { .. })) => {
                    Err(NotUnderstood("an instruction in its batch".to_owned()))
                }
                Some(Err(error)) => return Err(error.into()),
            };
        let mut objects = answer.unwrap_or_else(|why| vec![Err(why); kernels.len()]).into_iter();
        let finished = kernels.iter().zip(written).map(|(&kernel, Written { text, for_real_assembler })| {
            let source = match for_real_assembler {
                Some(source) => source,
                None => match objects.next().context("the batch lost a kernel")? {
                    Ok(object) => return Ok((text, Blob::new(object))),
                    Err(why) => {
                        self.explain(task, kernel, &why);
                        Blob::new(self.text(task, kernel, PLACEHOLDER, way)?)
                    }
                },
            };
            let place = self.plan.place_of(kernel);
            let advice =
                || format!("cannot assemble {place}; {}", self.generator.advice(self.plan.processor(kernel)));
            Ok((text, assemble(task, command, &self.label(&[kernel]), source).with_context(advice)?))
        });
        finished.collect()
    }

    pub fn text(&self, task: &Task, kernel: Solution, name: &str, way: Way) -> Result<String> {
        let (logic, label) = (self.plan.logic(kernel), format!("write {}", self.label(&[kernel])));
        let request = kernel_request(logic, kernel.position, name, way)?;
        task.ask(&self.generator.workers, &label, SECONDS_PER_KERNEL, &[request], |replies| {
            Ok(next_kernel(replies, logic, kernel.position)?.0)
        })
    }

    fn explain(&self, task: &Task, kernel: Solution, NotUnderstood(what): &NotUnderstood) {
        self.not_understood.fetch_add(1, Relaxed);
        task.engine().explain(
            &self.plan.place_of(kernel),
            &format!("it goes to the real assembler because of `{what}`"),
        );
    }
}

fn assemble(task: &Task, command: &Step, subject: &str, source: Blob) -> engine::Result<Blob> {
    let mut action = command.action("assemble", subject, &["kernel.s"], Cost::new(0.05, 80));
    action.inputs.insert("kernel.s".to_owned(), source);
    task.execute(&action)?.file("kernel.o").cloned()
}
