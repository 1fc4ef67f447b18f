//! A source with what is known of each of its passes, and the work that gives it an object for each.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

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

#[derive(Clone)]
struct Done {
    result: PassResult,
    /// `None` if it came from the cache.
    route: Option<Route>,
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
        let (passes, mut warnings) = self.compute_missing(task, members)?;
        let has_failed = AtomicBool::new(false);
        let finished = task.map(&Vec::from_iter(members.iter().zip(passes)), |(member, passes)| {
            self.finish(task, member, passes, &has_failed)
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

    /// Returns every pass of each member, and what the compilers printed.
    fn compute_missing(&self, task: &Task, members: &[&Member]) -> Result<(Vec<Vec<Done>>, Vec<String>)> {
        let numbered = Vec::from_iter(self.each.iter().enumerate());
        let computed =
            task.map(&numbered, |(index, compiler)| compute(task, compiler, &missing(members, *index)));
        let (mut all, mut warnings) = (vec![Vec::new(); members.len()], Vec::new());
        for (index, computed) in computed.into_iter().enumerate() {
            let Computed { results, mut routes, warnings: printed } = computed?;
            warnings.extend(printed);
            let mut results = results.into_iter();
            for (member, passes) in members.iter().zip(&mut all) {
                passes.push(match &member.slots[index] {
                    Slot::Known(result) => Done { result: result.clone(), route: None },
                    Slot::Missing(_) => {
                        let (place, result) = results.next().ok_or(Error::WithBatch)?;
                        Done { result, route: routes.remove(&place) }
                    }
                });
            }
        }
        Ok((all, warnings))
    }

    /// Gives a member's refused passes the plain compile, and returns what that printed too. After one member has
    /// failed, the others are not tried: with a broken header, they would all say the same.
    fn finish(
        &self,
        task: &Task,
        member: &Member,
        passes: &[Done],
        has_failed: &AtomicBool,
    ) -> (Objects, Vec<String>) {
        let (mut objects, mut routes, mut logs) = (Vec::new(), Vec::new(), Vec::new());
        for (compiler, Done { result, route }) in self.each.iter().zip(passes) {
            let reason = match result {
                Ok(object) => {
                    objects.push(object.clone());
                    routes.push(route.clone());
                    continue;
                }
                Err(reason) => reason,
            };
            let route = Some(Route::alone(reason.clone()));
            if has_failed.load(Relaxed) {
                return (Objects { objects: Err(Error::WithBatch), route: None }, logs);
            }
            match self.compile_plainly(task, compiler, &member.input) {
                Ok(mut outputs) => {
                    objects.extend(outputs.files.remove(OUTPUT));
                    if !outputs.cached {
                        routes.push(route);
                        logs.push(outputs.log);
                    }
                }
                Err(error) => {
                    let is_repeat = has_failed.swap(!task.engine().keeps_going(), Relaxed);
                    let objects = Err(if is_repeat { Error::WithBatch } else { error });
                    return (Objects { objects, route }, logs);
                }
            }
        }
        (Objects { objects: Ok(objects), route: slowest(routes) }, logs)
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
