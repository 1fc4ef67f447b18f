//! Decides which files the library has, and which solutions and kernels go into each.

use std::collections::{BTreeMap, BTreeSet};

use amdgpu::Target;
use anyhow::{Context, Result, ensure};
use engine::Digest;
use foldhash::{HashMap, HashSet};

use crate::adapter::Description;
use crate::derive::{Derived, KernelOutline};
use crate::logic::FALLBACK;
use crate::{Layout, naming};

/// A processor's indices start at its digits, read as hexadecimal and shifted by this.
const INDEX_BITS: u32 = 18;

/// A solution, by the place of its file in the build and its position in that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Solution {
    pub file: usize,
    pub position: usize,
}

pub(crate) struct Plan {
    pub files: Vec<Derived>,
    /// By file and position.
    pub names: Vec<Vec<String>>,
    /// By file, the index of its first solution.
    pub first_indices: Vec<u64>,
    /// By stem.
    pub catalogs: BTreeMap<String, Catalog>,
    /// By file name. Of solutions with one kernel, all lists hold the same.
    pub assembled: BTreeMap<String, Vec<Solution>>,
    /// By file name.
    pub compiled: BTreeMap<String, Compiled>,
    pub warnings: Vec<String>,
}

pub(crate) struct Catalog {
    pub role: Role,
    pub files: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A master with all of its solutions.
    Whole,
    /// A master that ends in placeholders.
    LazyMaster,
    /// What a placeholder stands for.
    Leaf,
}

/// A code object of HIP kernels.
pub(crate) struct Compiled {
    pub target: Target,
    pub kernels: Vec<Solution>,
    /// By name, the file whose outline holds it.
    pub helpers: BTreeMap<String, usize>,
}

impl Plan {
    pub fn new(
        files: Vec<Derived>,
        targets: &[Target],
        layout: Layout,
        tensile: &Description,
    ) -> Result<Self> {
        let mut plan = Self {
            names: naming::names(&files, tensile),
            first_indices: first_indices(&files, layout)?,
            catalogs: catalogs(&files, targets, layout),
            files,
            assembled: BTreeMap::new(),
            compiled: BTreeMap::new(),
            warnings: Vec::new(),
        };
        plan.place_kernels(targets, layout);
        plan.place_helpers(targets, layout);
        Ok(plan)
    }

    pub fn name(&self, solution: Solution) -> &str {
        &self.names[solution.file][solution.position]
    }

    pub fn logic(&self, solution: Solution) -> &crate::logic::Logic {
        &self.files[solution.file].logic
    }

    pub fn kernel(&self, solution: Solution) -> &KernelOutline {
        &self.files[solution.file].outline.kernels[solution.position]
    }

    /// Of an assembly kernel.
    pub fn processor(&self, solution: Solution) -> &str {
        &self.files[solution.file].logic.architecture
    }

    /// Of all that the kernel's text depends on in the logic file.
    pub fn content(&self, solution: Solution) -> Digest {
        self.files[solution.file].logic.solutions[solution.position].content
    }

    pub fn place_of(&self, solution: Solution) -> String {
        self.files[solution.file].logic.place_of(solution.position)
    }

    /// For each solution, the first one with its kernel's name. rocBLAS finds a kernel by nothing else.
    fn originals(&mut self) -> Vec<(Solution, Solution)> {
        let mut by_name = HashMap::default();
        let (mut pairs, mut warnings) = (Vec::new(), Vec::new());
        for (file, derived) in self.files.iter().enumerate() {
            for position in 0..derived.outline.kernels.len() {
                let solution = Solution { file, position };
                let kernel = self.kernel(solution);
                // A custom kernel's name does not tell its processor.
                let processor = kernel.assembly.then_some(&derived.logic.architecture);
                let original = *by_name.entry((processor, self.name(solution))).or_insert(solution);
                let first = self.files[original.file].settings_of(original.position);
                let difference = first.zip(derived.settings_of(position)).find(|(a, b)| {
                    original != solution && !kernel.custom && a.parameter == b.parameter && a.value != b.value
                });
                if let Some((setting, _)) = difference {
                    let (first, second) = (self.place_of(original), self.place_of(solution));
                    warnings.push(format!(
                        "{second} gets the name and so the kernel of {first}, though they differ in `{}`",
                        setting.parameter
                    ));
                }
                pairs.push((solution, original));
            }
        }
        self.warnings = warnings;
        pairs
    }

    fn place_kernels(&mut self, targets: &[Target], layout: Layout) {
        let mut placed = HashSet::default();
        for (solution, original) in self.originals() {
            let (file, kernel) = (&self.files[solution.file], self.kernel(solution));
            let architecture = &file.logic.architecture;
            let own_stem = (!layout.merges_files()).then(|| {
                if kernel.custom { kernel.prefix.clone() } else { naming::file_stem(self.name(solution)) }
            });
            if kernel.assembly {
                let name = match (&file.outline.leaf_name, own_stem) {
                    (Some(leaf), _) => format!("{leaf}.co"),
                    (None, stem) => {
                        format!("{}_{architecture}.co", stem.as_deref().unwrap_or("TensileLibrary"))
                    }
                };
                if placed.insert((name.clone(), original)) {
                    self.assembled.entry(name).or_default().push(original);
                }
                continue;
            }
            for target in targets {
                let id = target.file_name();
                let name = match (&file.outline.leaf_name, id.strip_prefix(architecture)) {
                    (Some(leaf), _) if architecture == FALLBACK => format!("{leaf}_{id}.hsaco"),
                    (Some(leaf), Some(features)) if target.processor() == architecture => {
                        format!("{leaf}{features}.hsaco")
                    }
                    (Some(_), _) => continue,
                    (None, _) => source_object_name(own_stem.as_deref(), target),
                };
                if placed.insert((name.clone(), original)) {
                    compiled(&mut self.compiled, name, target).kernels.push(original);
                }
            }
        }
    }

    fn place_helpers(&mut self, targets: &[Target], layout: Layout) {
        for target in targets {
            // rocBLAS loads this file even if it has no kernels.
            if layout.merges_files() {
                compiled(&mut self.compiled, source_object_name(None, target), target);
            }
            for (place, file) in self.files.iter().enumerate() {
                for helper in file.outline.helpers.keys() {
                    let name =
                        source_object_name(Some(helper.as_str()).filter(|_| !layout.merges_files()), target);
                    compiled(&mut self.compiled, name, target).helpers.entry(helper.clone()).or_insert(place);
                }
            }
        }
    }
}

fn source_object_name(stem: Option<&str>, target: &Target) -> String {
    format!("{}.so-000-{}.hsaco", stem.unwrap_or("Kernels"), target.file_name())
}

fn compiled<'a>(all: &'a mut BTreeMap<String, Compiled>, name: String, target: &Target) -> &'a mut Compiled {
    all.entry(name).or_insert_with(|| Compiled {
        target: target.clone(),
        kernels: Vec::new(),
        helpers: BTreeMap::new(),
    })
}

fn first_indices(files: &[Derived], layout: Layout) -> Result<Vec<u64>> {
    let mut counts: HashMap<&str, u64> = HashMap::default();
    let indices = files.iter().map(|file| {
        let architecture = if layout.separates_architectures() { &file.logic.architecture } else { FALLBACK };
        let digits = architecture.strip_prefix("gfx").map_or(Ok(0), |digits| u64::from_str_radix(digits, 16));
        let count = counts.entry(architecture).or_default();
        let first = (digits.with_context(|| format!("{architecture} has no number"))? << INDEX_BITS) + *count;
        *count += file.logic.solutions.len() as u64;
        ensure!(
            *count <= 1 << INDEX_BITS,
            "with `{}` a catalog has over {} solutions, which is all that its indices can tell apart; use less logic",
            file.logic.path.display(),
            1 << INDEX_BITS
        );
        Ok(first)
    });
    indices.collect()
}

fn catalogs(files: &[Derived], targets: &[Target], layout: Layout) -> BTreeMap<String, Catalog> {
    let places =
        |architecture| (0..files.len()).filter(move |&place| files[place].logic.architecture == architecture);
    if !layout.separates_architectures() {
        return [(
            "TensileLibrary".to_owned(),
            Catalog { role: Role::Whole, files: (0..files.len()).collect() },
        )]
        .into();
    }
    let mut catalogs = BTreeMap::new();
    for processor in BTreeSet::from_iter(targets.iter().map(Target::processor)) {
        let (infix, role) =
            if layout == Layout::Lazy { ("lazy_", Role::LazyMaster) } else { ("", Role::Whole) };
        let files = Vec::from_iter(places(processor).chain(places(FALLBACK)));
        if !files.is_empty() {
            catalogs.insert(format!("TensileLibrary_{infix}{processor}"), Catalog { role, files });
        }
    }
    for (place, file) in files.iter().enumerate() {
        if let Some(leaf) = &file.outline.leaf_name {
            catalogs
                .entry(leaf.clone())
                .or_insert(Catalog { role: Role::Leaf, files: Vec::new() })
                .files
                .push(place);
        }
    }
    catalogs
}
