//! Fallback and helper kernels, which Tensile writes in HIP.
//!
//! They are compiled under placeholder names and renamed before the link, so an edit that renames every kernel
//! compiles nothing.

use std::collections::BTreeMap;

use amdgpu::{Target, edit};
use anyhow::{Context, Result};
use engine::{Blob, Cost, Digest, Key, Outputs, Task};
use toolchain::DeviceCompiler;

use crate::adapter::{Way, kernel_request, next_kernel};
use crate::generator::Generator;
use crate::kernels::{PLACEHOLDER, SECONDS_PER_KERNEL};
use crate::link::CODE_OBJECT;
use crate::plan::{Compiled, Plan, Solution};

const INCLUDES: &str =
    "#include <hip/hip_runtime.h>\n#include <hip/hip_ext.h>\n#include \"KernelHeader.h\"\n";
/// A placeholder ends in its kernel's place in the file.
const PLACE_DIGITS: usize = 6;

pub(crate) struct Hip<'a, 'e> {
    generator: &'a Generator<'e>,
    plan: &'a Plan,
    compilers: BTreeMap<&'a Target, (DeviceCompiler, Digest)>,
}

pub(crate) fn estimate(file: &Compiled) -> Cost {
    let kernels = file.kernels.len() as f64 + file.helpers.len() as f64 / 10.0;
    Cost::new(1.5 + 0.3 * kernels, 250 + 2 * kernels as u64)
}

impl<'a, 'e> Hip<'a, 'e> {
    pub fn new(
        task: &Task,
        generator: &'a Generator<'e>,
        plan: &'a Plan,
        targets: &'a [Target],
    ) -> Result<Self> {
        let compilers = task.map(targets, |target| {
            let compiler = generator.tools.compiler(task, target)?;
            let digest = compiler.digest(task)?;
            Ok((compiler, digest))
        });
        Ok(Self {
            generator,
            plan,
            compilers: targets.iter().zip(compilers.into_iter().collect::<Result<Vec<_>>>()?).collect(),
        })
    }

    pub fn build(&self, task: &Task, name: &str) -> Result<Blob> {
        let file = &self.plan.compiled[name];
        let (compiler, digest) = &self.compilers[&file.target];
        let names = Vec::from_iter(file.kernels.iter().map(|&kernel| self.plan.name(kernel)));
        let key = Key::new("tensile HIP code object").with("the compiler", digest).with("the file", name);
        let key = key.with("the source", self.source_key(file).digest()).with_all("a name", &names);
        let outputs = task.memo(None, &key, |task| -> Result<_> {
            let object = compiler.compile(task, name, self.source(task, name)?, estimate(file));
            let object =
                object.with_context(|| format!("cannot compile `{name}` from {}", self.origin(file)))?;
            let renamed = edit::rename(&object.bytes()?, |old| {
                let (before, rest) = old.split_once(PLACEHOLDER)?;
                let (place, after) = rest.split_at_checked(PLACE_DIGITS)?;
                Some(format!("{before}{}{after}", names.get(place.parse::<usize>().ok()?)?))
            })?;
            Ok(Outputs::from_files([(CODE_OBJECT, compiler.link(task, name, vec![Blob::new(renamed)])?)]))
        })?;
        Ok(outputs.file(CODE_OBJECT)?.clone())
    }

    fn origin(&self, file: &Compiled) -> String {
        let mut places = Vec::from_iter(file.kernels.iter().map(|kernel| kernel.file));
        places.dedup();
        let paths = places.iter().map(|&place| format!("`{}`", self.plan.files[place].logic.path.display()));
        paths.reduce(|all, path| format!("{all}, {path}")).unwrap_or("Tensile's helper kernels".to_owned())
    }

    fn helpers<'s>(&'s self, file: &'s Compiled) -> impl Iterator<Item = &'s (String, String)> {
        file.helpers.iter().map(|(name, &place)| &self.plan.files[place].outline.helpers[name])
    }

    fn source_key(&self, file: &Compiled) -> Key {
        let key = self.generator.key.clone();
        let key = key.with_all("a HIP kernel", file.kernels.iter().map(|&kernel| self.plan.content(kernel)));
        key.with_all("a helper", self.helpers(file).flat_map(|(source, declaration)| [source, declaration]))
    }

    /// The same for every target. Writing it is a tiny part of compiling it, so Tensile does so in its own way.
    pub fn source(&self, task: &Task, name: &str) -> Result<Blob> {
        let file = &self.plan.compiled[name];
        let outputs = task.memo(None, &self.source_key(file), |task| -> Result<_> {
            let mut texts = Vec::new();
            if !file.kernels.is_empty() {
                // As urgent as the compile that waits for it.
                let seconds = estimate(file).seconds.max(file.kernels.len() as f64 * SECONDS_PER_KERNEL);
                let requests = file.kernels.iter().enumerate().map(|(place, &kernel)| {
                    let name = format!("{PLACEHOLDER}{place:0PLACE_DIGITS$}");
                    kernel_request(self.plan.logic(kernel), kernel.position, &name, Way::Stock)
                });
                let requests = requests.collect::<Result<Vec<_>>>()?;
                texts = task.ask(
                    &self.generator.workers,
                    &format!("write {name}"),
                    seconds,
                    &requests,
                    |replies| {
                        let text = |&kernel: &Solution| {
                            next_kernel(replies, self.plan.logic(kernel), kernel.position)
                        };
                        file.kernels.iter().map(text).collect::<Result<_>>()
                    },
                )?;
            }
            let (sources, declarations): (String, String) =
                texts.into_iter().chain(self.helpers(file).cloned()).unzip();
            // Without merged files, each kernel's text includes a header that holds just its declaration.
            let own_header = |line: &str| {
                let stem = line.strip_prefix("#include \"").and_then(|rest| rest.strip_suffix(".h\""));
                stem.is_some_and(|stem| stem.starts_with(PLACEHOLDER) || file.helpers.contains_key(stem))
            };
            let lines = declarations
                .lines()
                .chain(sources.lines())
                .filter(|line| !own_header(line) && *line != "#pragma once");
            let source = lines.fold(INCLUDES.to_owned(), |source, line| source + line + "\n");
            Ok(Outputs::from_files([("source", Blob::new(source))]))
        })?;
        Ok(outputs.file("source")?.clone())
    }
}
