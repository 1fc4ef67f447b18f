//! A source with what is known of each of its passes, and the work that gives it an object for each.

use std::sync::Arc;

use engine::{Blob, Task};
use toolchain::{
    Error, Result,
    pass::{Input, OUTPUT, Pass},
};

use crate::{
    alone::passes::{Device, Passes},
    compute::{Computed, compute},
    fork::unless_it_fails,
    plan::flags,
    sort,
    text::{
        flatten::flatten,
        split::{HEAD, Split},
    },
    unit_pass::{Compiler, Merging, PassResult, UnitPass},
    way::{Cause, Reason, Route},
};

/// The compilers of one set of flags: one for each target, and then the host's.
pub struct Compilers {
    pub passes: Passes,
    each: Vec<Arc<Compiler>>,
}

pub struct Member {
    pub input: Input,
    /// One for each compiler.
    slots: Vec<Slot>,
    /// What the preprocessor printed when it read the headers in this build.
    header_warnings: Vec<String>,
}

enum Slot {
    Known(PassResult),
    Missing(UnitPass),
}

/// What [`Compilers::compile`] did for one member.
pub struct Objects {
    /// One for each compiler. A plain compile's has the id of its compilation unit, and the others do not yet.
    pub objects: Result<Vec<Blob>>,
    /// `None` if nothing had to be compiled.
    pub route: Option<Route>,
}

impl Compilers {
    /// The inner error is why every source with these flags is compiled alone.
    pub fn new(task: &Task, passes: &Passes, merging: &Merging) -> Result<std::result::Result<Self, Reason>> {
        let mut each = Vec::new();
        for Device { compile, target, prefetch, .. } in &passes.devices {
            let merging = flags::against_merging(compile).map_or(merging.clone(), Merging::Never);
            each.push(Arc::new(Compiler::new(task, compile, Some(target), *prefetch, merging)?));
        }
        if let Some(host) = &passes.host {
            each.push(Arc::new(Compiler::new(
                task,
                host,
                None,
                false,
                Merging::Never(Cause::HostCode.into()),
            )?));
        }
        let obstacle = each.iter().find_map(|compiler| flags::against_forking(&compiler.plain_job));
        Ok(obstacle.map_or(Ok(Self { passes: passes.clone(), each }), Err))
    }

    pub fn count(&self) -> usize {
        self.each.len()
    }

    /// Reads the headers of a source that has this text. With `look_up`, the cache supplies the passes that it has.
    pub fn prepare(&self, task: &Task, input: Input, text: &[u8], look_up: bool) -> Result<Member> {
        let (split, mut slots, mut header_warnings) =
            (Split::new(&input.path, text).map(Arc::new), Vec::new(), Vec::new());
        for compiler in &self.each {
            let flattened = match &split {
                Ok(split) => {
                    unless_it_fails(flatten(task, plain(compiler, &input), split))?.map(|it| (split, it))
                }
                Err(reason) => Err(reason.clone()),
            };
            slots.push(match flattened {
                Ok((_, outputs)) if outputs.files.is_empty() => Slot::Known(Err(Cause::TooLarge.into())),
                Ok((split, outputs)) => {
                    let (name, headers) = (input.subject.clone(), outputs.file(OUTPUT)?.clone());
                    if !outputs.cached {
                        header_warnings.push(
                            outputs.log.replace(&split.head_path, &split.path).replace(HEAD, &split.path),
                        );
                    }
                    let pass = UnitPass { name, compiler: compiler.clone(), source: split.clone(), headers };
                    let known = if look_up { pass.look_up(task)? } else { None };
                    known.map_or(Slot::Missing(pass), Slot::Known)
                }
                Err(reason) => Slot::Known(Err(reason)),
            });
        }
        Ok(Member { input, slots, header_warnings })
    }

    /// The way that each member takes unless a compiler fails.
    pub fn routes(&self, task: &Task, members: &[&Member]) -> Result<Vec<Route>> {
        let mut routes = vec![Vec::new(); members.len()];
        for (index, compiler) in self.each.iter().enumerate() {
            let mut planned = sort::routes(task, compiler, &missing(members, index))?.into_iter();
            for (member, routes) in members.iter().zip(&mut routes) {
                routes.push(match &member.slots[index] {
                    Slot::Missing(_) => planned.next(),
                    Slot::Known(result) => result.clone().err().map(Route::alone),
                });
            }
        }
        Ok(routes.into_iter().map(|routes| slowest(routes).unwrap_or(Route::MERGED)).collect())
    }

    /// Returns what each member got, and what the compilers printed.
    pub fn compile(&self, task: &Task, members: &[&Member]) -> Result<(Vec<Objects>, Vec<String>)> {
        let numbered = Vec::from_iter(self.each.iter().enumerate());
        let computed =
            task.map(&numbered, |(index, compiler)| compute(task, compiler, &missing(members, *index)));
        let (mut all, mut warnings) = (vec![Vec::new(); members.len()], Vec::new());
        for (index, computed) in computed.into_iter().enumerate() {
            let Computed { mut results, mut routes, warnings: printed } = computed?;
            warnings.extend(printed);
            let mut places = 0..;
            for (member, passes) in members.iter().zip(&mut all) {
                passes.push(match &member.slots[index] {
                    Slot::Known(result) => (result.clone(), None),
                    Slot::Missing(_) => {
                        let place = places.next().unwrap_or_default();
                        (results.remove(&place).ok_or(Error::WithBatch)?, routes.remove(&place))
                    }
                });
            }
        }

        // After one failure the others are most likely the same, as with a broken header.
        let failed = std::sync::OnceLock::new();
        let finished = task.map(&Vec::from_iter(members.iter().zip(all)), |(member, passes)| {
            let (mut objects, mut routes, mut log) = (Vec::new(), Vec::new(), Vec::new());
            for (compiler, (result, route)) in self.each.iter().zip(passes) {
                let reason = match result {
                    Ok(object) => {
                        objects.push(object.clone());
                        routes.push(route.clone());
                        continue;
                    }
                    Err(reason) => reason,
                };
                let may_run = task.engine().keeps_going() || failed.get().is_none();
                let ran = if may_run {
                    self.compile_plainly(task, compiler, &member.input)
                } else {
                    Err(Error::WithBatch)
                };
                match ran {
                    Ok(outputs) => {
                        routes.push((!outputs.cached).then(|| Route::alone(reason.clone())));
                        log.extend((!outputs.cached).then_some(outputs.log));
                        objects.extend(outputs.files.get(OUTPUT).cloned());
                    }
                    Err(error) => {
                        let is_news = task.engine().keeps_going() || failed.set(()).is_ok();
                        let objects = Err(if is_news { error } else { Error::WithBatch });
                        return (Objects { objects, route: Some(Route::alone(reason.clone())) }, Vec::new());
                    }
                }
            }
            (Objects { objects: Ok(objects), route: slowest(routes) }, log)
        });
        let (objects, logs): (Vec<_>, Vec<_>) = finished.into_iter().unzip();
        warnings.extend(logs.concat());

        // The compiler no longer sees the conditions that the preprocessor decided, and so not their warnings.
        let is_new =
            |line: &str| line.contains("warning: ") && !warnings.iter().any(|log| log.contains(line));
        let from_headers = members.iter().flat_map(|member| &member.header_warnings);
        let from_headers = Vec::from_iter(from_headers.filter(|log| log.lines().any(is_new)).cloned());
        Ok((objects, [from_headers, warnings].concat()))
    }

    fn compile_plainly(&self, task: &Task, compiler: &Compiler, input: &Input) -> Result<engine::Outputs> {
        match self.passes.devices.iter().find(|device| Some(&device.target) == compiler.target.as_ref()) {
            Some(device) => device.compile_source(task, input),
            None => plain(compiler, input).run(task),
        }
    }
}

impl Member {
    pub fn missing(&self) -> impl Iterator<Item = &UnitPass> {
        (0..self.slots.len()).filter_map(|index| self.missing_at(index))
    }

    fn missing_at(&self, index: usize) -> Option<&UnitPass> {
        match &self.slots[index] {
            Slot::Missing(pass) => Some(pass),
            Slot::Known(_) => None,
        }
    }
}

fn missing<'a>(members: &[&'a Member], index: usize) -> Vec<&'a UnitPass> {
    members.iter().filter_map(|member| member.missing_at(index)).collect()
}

fn plain<'a>(compiler: &'a Compiler, input: &'a Input) -> Pass<'a> {
    Pass { input, job: &compiler.plain_job, target: compiler.target.as_ref() }
}

/// A source's way is that of its slowest pass. Host code is always forked, which does not count.
fn slowest(routes: Vec<Option<Route>>) -> Option<Route> {
    let is_usual =
        |route: &Route| route.reason.as_ref().is_some_and(|reason| reason.cause == Cause::HostCode);
    routes.into_iter().flatten().rev().max_by_key(|route| (!is_usual(route), route.way))
}
