//! Fallback and helper kernels, which Tensile writes in HIP.
//!
//! They are compiled under placeholder names and renamed before the link, so an edit that renames every kernel
//! compiles nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use amdgpu::{Target, edit};
use anyhow::{Context, Result};
use batch::{DeviceCompiler, DeviceSource, Route, name_of_several};
use engine::{Blob, Cost, Digest, Goal, Key, Outputs, Task};

use crate::adapter::{Way, kernel_request, next_kernel};
use crate::build::all_of;
use crate::generator::Generator;
use crate::kernels::{PLACEHOLDER, SECONDS_PER_KERNEL};
use crate::plan::{Compiled, Plan, Solution};

const INCLUDES: &str =
    "#include <hip/hip_runtime.h>\n#include <hip/hip_ext.h>\n#include \"KernelHeader.h\"\n";
/// A placeholder ends in its kernel's place in the file.
const PLACE_DIGITS: usize = 6;
/// More would save little time, and the files of a group are compiled one after another.
const KERNELS_IN_GROUP: usize = 16;

/// The names of files that share a front end.
type Group<'a> = Vec<&'a str>;

pub(crate) struct Hip<'a, 'e> {
    generator: &'a Generator<'e>,
    plan: &'a Plan,
    compilers: BTreeMap<&'a Target, (DeviceCompiler, Digest)>,
}

fn placeholder(prefix: &str, place: usize) -> String {
    format!("{prefix}{place:0PLACE_DIGITS$}")
}

fn estimate<'f>(files: impl IntoIterator<Item = &'f Compiled>) -> Cost {
    let kernels: f64 =
        files.into_iter().map(|file| file.kernels.len() as f64 + file.helpers.len() as f64 / 10.0).sum();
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

    /// Parsing HIP's headers takes as long as four kernels, and most files have few. So those share a front end.
    fn groups(&self) -> Vec<Group<'a>> {
        let (mut groups, mut open) = (Vec::<Group>::new(), BTreeMap::new());
        for (name, file) in &self.plan.compiled {
            let kernels = file.kernels.len();
            let can_share = file.helpers.is_empty() && (1..KERNELS_IN_GROUP).contains(&kernels);
            let fits =
                |group: &usize| can_share && self.kernels_in(&groups[*group]) + kernels <= KERNELS_IN_GROUP;
            match open.get(&file.target).copied().filter(fits) {
                Some(group) => groups[group].push(name),
                None => {
                    open.extend(can_share.then_some((&file.target, groups.len())));
                    groups.push(vec![name]);
                }
            }
        }
        groups
    }

    fn kernels_in(&self, group: &[&str]) -> usize {
        group.iter().map(|&name| self.plan.compiled[name].kernels.len()).sum()
    }

    /// Each is groups to build one after another. Large files take the most memory of a whole build, so they queue on
    /// their share of the jobs, and run beside small ones instead of all at once.
    pub fn goals(&self, jobs: usize) -> Vec<Goal<Vec<Group<'a>>>> {
        let (mut large, small): (Vec<_>, Vec<_>) =
            self.groups().into_iter().partition(|group| self.kernels_in(group) > KERNELS_IN_GROUP);
        large.sort_by_key(|group| Reverse(self.kernels_in(group)));
        let [in_large, in_small] = [&large, &small].map(|groups| self.kernels_in(&groups.concat()) as f64);
        let lanes =
            ((jobs as f64 * in_large / (in_large + in_small)).round() as usize).max(1).min(large.len());
        let queues = (0..lanes).map(|lane| Vec::from_iter(large.iter().skip(lane).step_by(lanes).cloned()));
        let goal = |groups: Vec<Group<'a>>| {
            let names = groups.concat();
            let files = || names.iter().map(|&name| &self.plan.compiled[name]);
            Goal {
                label: name_of_several(names[0], names.len()),
                units: files().map(|file| file.kernels.len() + file.helpers.len()).sum(),
                estimate: estimate(files()).seconds,
                work: groups,
            }
        };
        queues.chain(small.into_iter().map(|group| vec![group])).map(goal).collect()
    }

    /// The code objects of a group, by name.
    pub fn build(&self, task: &Task, group: &[&str]) -> Result<BTreeMap<String, Blob>> {
        let files = Vec::from_iter(group.iter().map(|&name| (name, &self.plan.compiled[name])));
        let (compiler, digest) = &self.compilers[&files[0].1.target];
        let unnamed = Key::new("tensile HIP objects").with("the compiler", digest).with_all("a file", group);
        let unnamed =
            unnamed.with_all("a source", files.iter().map(|(_, file)| self.source_key(file).digest()));
        let names =
            |file: &Compiled| Vec::from_iter(file.kernels.iter().map(|&kernel| self.plan.name(kernel)));
        let key = unnamed
            .clone()
            .with_all("a name", files.iter().flat_map(|(_, file)| names(file)))
            .with("linked", true);
        let outputs = task.memo(None, &key, |task| -> Result<_> {
            let objects = task.memo(None, &unnamed, |task| self.compile(task, compiler, &files))?;
            let linked = task.map(&files, |&(name, file)| {
                let names = names(file);
                let renamed = edit::rename(&objects.file(name)?.bytes()?, |old| {
                    let (before, rest) = old.split_once(PLACEHOLDER)?;
                    let (place, after) = rest.split_at_checked(PLACE_DIGITS)?;
                    Some(format!("{before}{}{after}", names.get(place.parse::<usize>().ok()?)?))
                })?;
                Ok((name, compiler.link(task, name, &Blob::new(renamed))?))
            });
            Ok(Outputs::from_files(all_of(linked)?))
        })?;
        Ok(outputs.files)
    }

    fn compile(
        &self,
        task: &Task,
        compiler: &DeviceCompiler,
        files: &[(&str, &Compiled)],
    ) -> Result<Outputs> {
        let objects = compiler.compile(task, &self.sources(task, files.iter().map(|(name, _)| *name))?)?;
        let named = files.iter().zip(objects).map(|(&(name, file), object)| {
            Ok((name, object.with_context(|| format!("cannot compile `{name}` from {}", self.origin(file)))?))
        });
        Ok(Outputs::from_files(all_of(named.collect())?))
    }

    /// For `--plan`: each file with its way.
    pub fn routes(&self, task: &Task) -> Result<Vec<(String, Route)>> {
        let routes = task.map(&self.groups(), |group| {
            let (compiler, _) = &self.compilers[&self.plan.compiled[group[0]].target];
            let routes = compiler.routes(task, &self.sources(task, group.iter().copied())?)?;
            Ok(Vec::from_iter(group.iter().map(ToString::to_string).zip(routes)))
        });
        Ok(all_of(routes)?.concat())
    }

    fn sources<'n>(
        &self,
        task: &Task,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<Vec<DeviceSource<'n>>> {
        let source = |name| {
            Ok(DeviceSource {
                name,
                text: self.source(task, name)?,
                estimate: estimate([&self.plan.compiled[name]]),
            })
        };
        names.map(source).collect()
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
                let seconds = estimate([file]).seconds.max(file.kernels.len() as f64 * SECONDS_PER_KERNEL);
                let requests = file.kernels.iter().enumerate().map(|(place, &kernel)| {
                    let name = placeholder(PLACEHOLDER, place);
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
