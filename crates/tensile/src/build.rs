//! Carries a plan out, and publishes the library.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use engine::{Blob, Engine, Goal, Key, Mode, Outputs, Task};
use foldhash::HashMap;

use crate::adapter::Way;
use crate::generator::Generator;
use crate::hip::Hip;
use crate::kernels::{Kernels, SECONDS_PER_KERNEL};
use crate::link::{CODE_OBJECT, Linker};
use crate::plan::{Plan, Role, Solution};
use crate::{Request, catalog, embed, manifest, naming, prepare};

#[derive(Debug, Default)]
pub struct Summary {
    pub solutions: usize,
    /// In the library, without the manifest.
    pub files: usize,
    /// Assembly kernels that the cache did not have.
    pub kernels_written: usize,
    /// How many of those the memoising assembler left to the real one.
    pub kernels_not_understood: usize,
    /// How many were made both ways and compared.
    pub kernels_checked: usize,
}

type Files = BTreeMap<String, Blob>;

/// The way that each file of HIP kernels would take through the compiler.
pub fn routes(
    engine: &Engine,
    request: &Request,
    warn: &dyn Fn(&str),
) -> Result<Vec<(String, batch::Route)>> {
    let task = engine.task();
    let (generator, targets) = prepare::generator(&task, request, warn)?;
    let plan = prepare::plan(&task, request, &generator, &targets, warn)?;
    Hip::new(&task, &generator, &plan, &targets)?.routes(&task)
}

pub fn build(engine: &Engine, request: &Request, warn: &dyn Fn(&str)) -> Result<Summary> {
    let task = engine.task();
    let (generator, targets) = prepare::generator(&task, request, warn)?;
    let plan = prepare::plan(&task, request, &generator, &targets, warn)?;
    let library = std::path::absolute(request.output.join("library"))?;
    let catalog_name = |stem: &String| format!("{stem}.{}", request.format.extension());
    let code_objects = plan.compiled.keys().chain(plan.assembled.keys()).cloned();
    let names = Vec::from_iter(plan.catalogs.keys().map(catalog_name).chain(code_objects));
    let solutions = plan.names.iter().map(Vec::len).sum();
    let mut summary = Summary { solutions, files: names.len(), ..Summary::default() };

    let mut files = Files::new();
    if !request.manifest_only {
        // Catalogs first, as they are quick and can show faults in the logic.
        let stems = Vec::from_iter(plan.catalogs.keys());
        let catalogs = task.map(&stems, |stem| {
            catalog::write(&task, &plan, stem, request.format, request.version.as_deref())
        });
        let catalogs = Files::from_iter(stems.iter().copied().map(catalog_name).zip(all_of(catalogs)?));

        let (kernels, hip) =
            (Kernels::new(&task, &generator, &plan)?, Hip::new(&task, &generator, &plan, &targets)?);
        let builder =
            Builder { task: &task, generator: &generator, plan: &plan, kernels: &kernels, hip: &hip };
        files = builder.code_objects(request, &mut summary, warn)?;
        if request.keep_sources {
            builder.keep_sources(&request.output.join("build_tmp"))?;
        }
        if let Some(embedding) = &request.embedding {
            let master =
                plan.catalogs.iter().find(|(_, catalog)| catalog.role != Role::Leaf).context("no catalog")?.0;
            let code_objects = Vec::from_iter(files.values());
            let source = embed::source(
                &task,
                &catalogs[&catalog_name(master)],
                &code_objects,
                embedding.key.as_deref(),
            )?;
            files.insert(format!("{}.cpp", embedding.name), source);
        }
        files.extend(catalogs);
    }
    // A catalog never appears before the files that it names.
    let rank =
        |name: &str| (name.ends_with(request.format.extension()), name.starts_with("TensileLibrary_lazy"));
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(name, _)| rank(name));
    for (name, blob) in files {
        engine.publish(&blob, &library.join(name), Mode::Plain)?;
    }
    manifest::remove_former_files(&library, &names)?;
    manifest::write(&library, &names)?;
    Ok(summary)
}

/// Fails with the error that stopped the others.
pub(crate) fn all_of<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    results
        .into_iter()
        .for_each(|result| result.map_or_else(|error| errors.push(error), |value| values.push(value)));
    let is_consequence = |error: &anyhow::Error| {
        matches!(error.downcast_ref(), Some(engine::Error::Stopped))
            || error.downcast_ref().is_some_and(toolchain::Error::is_consequence)
    };
    let cause = errors.into_iter().min_by_key(is_consequence);
    cause.map_or(Ok(values), Err)
}

struct Builder<'a, 'e> {
    task: &'a Task<'e>,
    generator: &'a Generator<'e>,
    plan: &'a Plan,
    kernels: &'a Kernels<'a, 'e>,
    hip: &'a Hip<'a, 'e>,
}

/// What the cache has of the assembled code objects, and what is left to do.
#[derive(Default)]
struct Inventory<'a> {
    linked: Files,
    unlinked: Vec<(&'a str, Key)>,
    objects: HashMap<Solution, Blob>,
    unwritten: Vec<Solution>,
}

impl<'a> Builder<'a, '_> {
    fn code_objects(&self, request: &Request, summary: &mut Summary, warn: &dyn Fn(&str)) -> Result<Files> {
        let compression =
            self.generator.adapter.description.compresses.then(|| self.generator.tools.bundle_format());
        let linker = Linker { plan: self.plan, kernels: self.kernels, compression };
        let (way, mut inventory) = self.choose_way(request, &linker, summary, warn)?;

        let mut files = self.compile()?;
        files.append(&mut inventory.linked);

        let goals = self.kernels.batches(&inventory.unwritten).into_iter().map(|batch| Goal {
            label: self.kernels.label(&batch),
            units: batch.len(),
            estimate: batch.len() as f64 * SECONDS_PER_KERNEL,
            work: batch,
        });
        let goals = Vec::from_iter(goals);
        let results = self.task.engine().reach(&goals, |task, batch| self.kernels.build(task, batch, way));
        self.generator.workers.dismiss();
        for (goal, objects) in goals.iter().zip(all_of(results)?) {
            inventory.objects.extend(goal.work.iter().copied().zip(objects));
        }
        summary.kernels_written = self.kernels.written.load(Relaxed);
        summary.kernels_not_understood = self.kernels.not_understood.load(Relaxed);

        let linked = self.task.map(&inventory.unlinked, |(name, key)| {
            let outputs = linker.link(self.task, name, key, |kernel| &inventory.objects[&kernel])?;
            Ok(((*name).to_owned(), outputs.file(CODE_OBJECT)?.clone()))
        });
        files.extend(all_of(linked)?);
        Ok(files)
    }

    /// The HIP code objects. Their compilers are the largest processes of a build, so no idle worker waits beside them.
    fn compile(&self) -> Result<Files> {
        all_of(
            self.task
                .map(&Vec::from_iter(self.plan.compiled.keys()), |name| self.hip.source(self.task, name)),
        )?;
        self.generator.workers.dismiss();
        let engine = self.task.engine();
        let compiled = engine.reach(&self.hip.goals(engine.width()), |task, groups| {
            groups.iter().map(|group| self.hip.build(task, group)).collect::<Result<Vec<_>>>()
        });
        Ok(all_of(compiled)?.into_iter().flatten().flatten().collect())
    }

    /// Once the fast way has differed from Tensile's, the cache keeps that, and these tools never take it again.
    fn choose_way(
        &self,
        request: &Request,
        linker: &Linker,
        summary: &mut Summary,
        warn: &dyn Fn(&str),
    ) -> Result<(Way, Inventory<'a>)> {
        if !request.stock {
            let key = self
                .generator
                .key
                .clone()
                .with("a difference with the assembler", self.generator.tools.assembler_digest);
            let difference = match self.task.cached(&key)? {
                Some(known) => known.log,
                None => {
                    let inventory = self.inventory(linker, Way::Fast)?;
                    let (checked, difference) = self.kernels.check(self.task, &inventory.unwritten)?;
                    summary.kernels_checked = checked;
                    let Some(log) = difference else { return Ok((Way::Fast, inventory)) };
                    self.task
                        .memo::<engine::Error>(None, &key, |_| Ok(Outputs { log, ..Outputs::default() }))?
                        .log
                }
            };
            warn(&format!("{difference}, so every kernel is written and assembled the stock way"));
        }
        Ok((Way::Stock, self.inventory(linker, Way::Stock)?))
    }

    fn inventory(&self, linker: &Linker, way: Way) -> Result<Inventory<'a>> {
        let mut inventory = Inventory::default();
        let mut needed = BTreeSet::<Solution>::new();
        for (name, members) in &self.plan.assembled {
            let key = linker.key(self.task, name, way)?;
            if let Some(outputs) = self.task.cached(&key)? {
                inventory.linked.insert(name.clone(), outputs.file(CODE_OBJECT)?.clone());
            } else {
                inventory.unlinked.push((name, key));
                needed.extend(members);
            }
        }
        for kernel in needed {
            match self.kernels.cached(self.task, kernel, way)? {
                Some(object) => drop(inventory.objects.insert(kernel, object)),
                None => inventory.unwritten.push(kernel),
            }
        }
        Ok(inventory)
    }

    /// No text is cached, so every assembly kernel is written again.
    fn keep_sources(&self, folder: &Path) -> Result<()> {
        let keep = |blob: Blob, name: String| {
            anyhow::Ok(self.task.engine().publish(&blob, &folder.join(name), Mode::Plain)?)
        };
        let kernels = Vec::from_iter(BTreeSet::from_iter(self.plan.assembled.values().flatten().copied()));
        all_of(self.task.map(&kernels, |&kernel| {
            let name = self.plan.name(kernel);
            let text = self.kernels.text(self.task, kernel, name, Way::Stock)?;
            keep(Blob::new(text), format!("{}/{}.s", self.plan.processor(kernel), naming::file_stem(name)))
        }))?;
        self.plan
            .compiled
            .keys()
            .try_for_each(|name| keep(self.hip.source(self.task, name)?, format!("{name}.hip")).map(drop))
    }
}
