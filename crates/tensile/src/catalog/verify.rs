//! Follows every catalog entry as rocBLAS would: to a file, a solution, and a kernel's symbol.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use amdgpu::Target;
use anyhow::{Context, Result};
use rmpv::Value;

use super::read::Library;
use super::tree;
use crate::value::{field, text_field};

#[derive(Debug, Default)]
pub struct Verified {
    pub catalogs: usize,
    pub problems: Vec<String>,
}

/// Checks the Tensile library in `folder`, if there is one. It must serve each of `targets`, and the processors that
/// its masters are named for.
pub fn verify(folder: &Path, targets: &[Target]) -> Result<Verified> {
    let library = Library::open(folder)?;
    let mut verifier = Verifier { library: &library, kernels: BTreeMap::new(), result: Verified::default() };
    let masters = BTreeMap::from_iter(library.catalogs().filter_map(|name| Some((master_of(name)?, name))));
    for name in library.files.iter().filter(|name| name.ends_with(".co") || name.ends_with(".hsaco")) {
        if library.catalogs().next().is_some() {
            let found = amdgpu::scan(&library.folder.join(name))?.into_iter().map(|found| found.object);
            let kernels = found.map(|object| {
                (object.target, object.kernels.into_iter().map(|kernel| kernel.name).collect())
            });
            verifier.kernels.insert(name, kernels.collect());
        }
    }
    // The code objects of HIP kernels show which variants of a processor the library was built for.
    let compiled =
        verifier.kernels.iter().filter(|(name, _)| name.ends_with(".hsaco")).flat_map(|(_, objects)| objects);
    let mut gpus = BTreeSet::from_iter(compiled.map(|(target, _)| target.clone()));
    let named = masters.keys().flatten().filter_map(|processor| processor.parse().ok());
    for gpu in targets.iter().cloned().chain(named) {
        // Its variants stand for a processor whose features are not given.
        if !gpus.iter().any(|variant| variant.processor() == gpu.to_string()) {
            gpus.insert(gpu);
        }
    }
    for gpu in gpus.iter().filter(|_| library.catalogs().next().is_some()) {
        match masters.get(&Some(gpu.processor())).or(masters.get(&None)) {
            Some(master) => verifier.follow(master, None, gpu)?,
            None => verifier.result.problems.push(format!("there is no master catalog for {gpu}")),
        }
    }
    Ok(Verified { catalogs: library.catalogs().count(), ..verifier.result })
}

/// For a master, the processor that it serves, or `None` for all.
fn master_of(name: &str) -> Option<Option<&str>> {
    let rest = name.rsplit_once('.')?.0.strip_prefix("TensileLibrary")?;
    let processor = rest.trim_start_matches("_lazy").trim_start_matches('_');
    (processor.is_empty() || processor.starts_with("gfx"))
        .then(|| Some(processor).filter(|name| !name.is_empty()))
}

struct Verifier<'a> {
    library: &'a Library,
    /// By file, each code object's target and kernels.
    kernels: BTreeMap<&'a str, Vec<(Target, BTreeSet<String>)>>,
    result: Verified,
}

impl Verifier<'_> {
    /// A placeholder's kernels must be in files that start with its `stem`, because no others are loaded for it.
    fn follow(&mut self, name: &str, stem: Option<&str>, gpu: &Target) -> Result<()> {
        let mut contents = self.library.read(name)?;
        drop_other_processors(&mut contents.tree, gpu);
        let (mut indices, mut placeholders) = (BTreeSet::new(), BTreeSet::new());
        let walked = tree::for_each_index(&mut contents.tree, &mut |index| {
            indices.insert(index.as_i64().context("an index is not a number")?);
            Ok(())
        });
        walked.with_context(|| format!("cannot follow `{name}`"))?;
        tree::for_each_leaf(&mut contents.tree, &mut |leaf| {
            placeholders.extend(text_field(leaf, "value").map(str::to_owned));
            Ok(())
        })?;
        // Solutions that no table names can still be chosen by their index.
        if master_of(name) != Some(None) {
            indices.extend(contents.solutions.keys());
        }

        let own =
            |file: &str| stem.is_none_or(|stem| file.strip_prefix(stem).is_some_and(is_code_object_suffix));
        let objects = self.kernels.iter().filter(|(file, _)| own(file)).flat_map(|(_, objects)| objects);
        let loaded =
            Vec::from_iter(objects.filter(|(target, _)| target.runs_on(gpu)).map(|(_, kernels)| kernels));
        for index in indices {
            let problem = match contents.solutions.get(&index).and_then(|record| text_field(record, "name")) {
                Some(kernel) if loaded.iter().any(|kernels| kernels.contains(kernel)) => continue,
                Some(kernel) => format!(
                    "solution {index} of `{name}` needs `{kernel}`, which none of its code objects has for {gpu}"
                ),
                None => format!("`{name}` refers to solution {index}, which it does not hold"),
            };
            self.result.problems.push(problem);
        }
        for placeholder in placeholders {
            let file = format!("{placeholder}.{}", name.rsplit('.').next().unwrap_or_default());
            if stem.is_some() {
                self.result.problems.push(format!("`{name}` is not a master, yet refers to `{file}`"));
            } else if self.library.files.contains(&file) {
                self.follow(&file, Some(&placeholder), gpu)?;
            } else {
                self.result.problems.push(format!("`{name}` refers to `{file}`, which is missing"));
            }
        }
        Ok(())
    }
}

fn is_code_object_suffix(suffix: &str) -> bool {
    [".", "_gfx", "-xnack", "-sramecc"].iter().any(|start| suffix.starts_with(start))
}

fn drop_other_processors(tree: &mut Value, gpu: &Target) {
    fn names_other(predicate: &Value, gpu: &Target) -> bool {
        match field(predicate, "value") {
            Some(Value::Array(parts)) => parts.iter().any(|part| names_other(part, gpu)),
            Some(value) if tree::kind(predicate) == "Processor" => value.as_str() != Some(gpu.processor()),
            Some(value) => names_other(value, gpu),
            None => false,
        }
    }
    if let Ok(rows) = crate::value::list_mut(tree, "rows") {
        rows.retain(|row| !field(row, "predicate").is_some_and(|predicate| names_other(predicate, gpu)));
    }
}
