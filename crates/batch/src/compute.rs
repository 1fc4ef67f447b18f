//! Computes one compiler's missing passes, each by the fastest way that works for it, and caches each by itself.
//!
//! ```text
//!                  +- merged front end -+
//! may be merged ---+                    +--- cutter --- own optimiser and back end ---+
//!                  +- forked front end -+                                             +--- object
//! any other text ----- forked compiler -----------------------------------------------+
//! ```
//!
//! A pass's own text decides its row, and within a row every way gives the same bytes. A pass that fails in its row is
//! refused, and gets the plain compile.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, PoisonError},
};

use engine::{Blob, Key, Outputs, Task};
use toolchain::{Result, pass::OUTPUT, prefetch};

use crate::{
    back_end::BackEnd,
    fork::{self, Forking, Outcome, Output, Written, identity, unless_it_fails},
    ir::{self, Request, UnitModule},
    merge::{self, Member},
    sort::{self, Unmerged},
    unit_pass::{Compiler, Loaded, Merging, PassResult, UnitPass},
    way::{Reason, Route},
};

#[derive(Default)]
pub struct Computed {
    /// By each pass's place.
    pub results: BTreeMap<usize, PassResult>,
    pub routes: BTreeMap<usize, Route>,
    /// What the compilers printed.
    pub warnings: Vec<String>,
}

struct Work<'a> {
    task: &'a Task<'a>,
    compiler: &'a Compiler,
    /// How many passes can share a compiler.
    passes: usize,
    done: Mutex<Computed>,
}

/// A build that has the same misses as another waits for that one, and takes its results.
pub fn compute(task: &Task, compiler: &Compiler, passes: &[&UnitPass]) -> Result<Computed> {
    if passes.is_empty() {
        return Ok(Computed::default());
    }
    let all = Key::new("batch").with_all("a pass", passes.iter().map(|pass| pass.key().digest()));
    task.exclusively(&all, || {
        let mut results = BTreeMap::new();
        for (place, pass) in passes.iter().enumerate() {
            match pass.look_up(task)? {
                Some(result) => results.insert(place, result),
                None => return compute_now(task, compiler, passes),
            };
        }
        Ok(Computed { results, ..Computed::default() })
    })
}

fn compute_now(task: &Task, compiler: &Compiler, passes: &[&UnitPass]) -> Result<Computed> {
    let (units, refused) = sort::load(passes)?;
    let work = Work { task, compiler, passes: units.len(), done: Mutex::default() };
    refused.into_iter().try_for_each(|(place, reason)| work.store(passes[place], place, Err(reason)))?;
    let (members, others) = sort::candidates(task, compiler, &units)?;
    let (merged, forked) =
        task.join(|| work.through_the_cutter(members), || work.straight_to_objects(&others));
    merged.and(forked)?;
    Ok(work.done.into_inner().unwrap_or_else(PoisonError::into_inner))
}

impl Work<'_> {
    fn straight_to_objects(&self, units: &[Unmerged]) -> Result<()> {
        let Self { task, compiler, .. } = *self;
        let printing = compiler.patches_prefetches.then(|| prefetch::printing(&compiler.job));
        self.fork(units, printing.as_ref().unwrap_or(&compiler.job), Output::Object, |unit, written| {
            let mut outputs = Outputs::from_files([(OUTPUT, written.output.clone())]);
            if compiler.patches_prefetches {
                let subject = compiler.subject_of(&unit.pass.name);
                outputs = prefetch::assemble(task, &compiler.job, &subject, OUTPUT, outputs)?;
            }
            Ok(Ok(outputs.file(OUTPUT)?.bytes()?))
        })
    }

    fn through_the_cutter(&self, members: Vec<Member>) -> Result<()> {
        let mut missing = Vec::new();
        for member in members {
            let look_up = |text| member.unit.pass.look_up_by_expanded_text(self.task, text);
            match member.candidate.digest().map(look_up).transpose()?.flatten() {
                Some(result) => self.update(|done| drop(done.results.insert(member.unit.place, result))),
                None => missing.push(member),
            }
        }
        self.merged_or_forked(&missing)?;
        for Member { unit, candidate } in &missing {
            let result = self.update(|done| done.results.get(&unit.place).cloned());
            if let (Some(Ok(object)), Some(text)) = (result, candidate.digest()) {
                unit.pass.store_by_expanded_text(self.task, text, &object)?;
            }
        }
        Ok(())
    }

    fn merged_or_forked(&self, members: &[Member]) -> Result<()> {
        let (groups, left_over) = merge::groups(members);
        let unmerged = |refused: merge::Refused| {
            self.forked_front_ends(&Vec::from_iter(
                refused.into_iter().map(|(member, reason)| (member.unit, reason)),
            ))
        };
        let merged = |group: &Vec<&Member>| {
            let (parts, mut refused) = merge::probe(self.task, self.compiler, group)?;
            for more in self.task.map(&parts, |part| self.merged(part)) {
                refused.extend(more?);
            }
            unmerged(refused)
        };
        let (merged, left_over) = self.task.join(|| self.task.map(&groups, merged), || unmerged(left_over));
        merged.into_iter().chain([left_over]).collect()
    }

    /// Returns the members that it could not serve.
    fn merged<'m>(&self, part: &merge::Part<'m>) -> Result<merge::Refused<'m>> {
        let Self { task, compiler, .. } = *self;
        let refuse_all =
            |reason: Reason| Ok(part.members.iter().map(|member| (*member, reason.clone())).collect());
        let merged = match merge::front_end(task, compiler, part)? {
            Ok(merged) => merged,
            Err(reason) => return refuse_all(reason),
        };
        let name = crate::name_of_several(&part.members[0].unit.pass.name, part.members.len());
        let share_optimiser = matches!(compiler.merging, Merging::AndOptimiser);
        let request = Request::Merged { members: merged.roots, share_optimiser };
        let cut = match unless_it_fails(ir::cut(task, &compiler.subject_of(&name), &merged.module, &request))?
        {
            Ok(cut) => cut,
            Err(reason) => return refuse_all(reason),
        };
        drop(merged.module);

        let (back_end, mut optimised) = (BackEnd { task, compiler }, HashMap::new());
        let numbered = Vec::from_iter((1..).zip(&cut.shared));
        for parts in task
            .map(&numbered, |(number, it)| back_end.optimise_together(&format!("{name}, part {number}"), it))
        {
            optimised.extend(parts?.into_iter().map(|(own, part)| (own.digest(), part)));
        }
        let (mut modules, mut refused) = (Vec::new(), merge::Refused::new());
        for (&member, module) in part.members.iter().zip(cut.units) {
            match module {
                Ok(own) => modules.push((
                    member.unit,
                    match optimised.get(&own.text.digest()) {
                        Some(part) => {
                            UnitModule { names: [&part.names[..], &own.names].concat(), ..part.clone() }
                        }
                        None => own,
                    },
                )),
                Err(reason) => refused.push((member, reason)),
            }
        }
        self.update(|done| done.routes.extend(modules.iter().map(|(unit, _)| (unit.place, Route::MERGED))));
        self.update(|done| done.warnings.push(merged.log));

        back_end.run_short_jobs(&Vec::from_iter(
            modules.iter().map(|(unit, module)| (&*unit.pass.name, module)),
        ))?;
        let finished =
            task.map(&modules, |(unit, module)| self.finish(unit, self.generate_code(unit, module)));
        finished.into_iter().collect::<Result<()>>()?;
        Ok(refused)
    }

    fn forked_front_ends(&self, units: &[Unmerged]) -> Result<()> {
        self.fork(units, &ir::front_end(&self.compiler.job), Output::Ir, |unit, written| {
            let subject = self.compiler.subject_of(&unit.pass.name);
            match ir::cut(self.task, &subject, &written.output, &Request::Single)?.units.remove(0) {
                Ok(module) => self.generate_code(unit, &module),
                Err(reason) => Ok(Err(reason)),
            }
        })
    }

    fn generate_code(&self, unit: &Loaded, module: &UnitModule) -> Result<Object> {
        let (object, log) =
            BackEnd { task: self.task, compiler: self.compiler }.object(&unit.pass.name, module)?;
        self.update(|done| done.warnings.push(log));
        Ok(Ok(object))
    }

    /// Runs `job` on the units' texts, and has `then` make an object of each output.
    fn fork(
        &self,
        units: &[Unmerged],
        job: &toolchain::job::Job,
        output: Output,
        then: impl Fn(&Loaded, &Written) -> Result<Object> + Sync,
    ) -> Result<()> {
        let Self { task, compiler, .. } = *self;
        let kind = match (output, &compiler.target) {
            (Output::Ir, _) => "front end",
            (_, Some(_)) => "device code of",
            (_, None) => "host code of",
        };
        let routes =
            units.iter().map(|(unit, reason)| (unit.place, sort::unmerged_route(reason, self.passes)));
        self.update(|done| done.routes.extend(routes));
        let run_group = |group: &Vec<usize>| {
            let units = Vec::from_iter(group.iter().map(|&index| units[index].0));
            let texts = Vec::from_iter(units.iter().map(|unit| &unit.text));
            let forking = Forking { task, job, kind, output, estimate: units[0].estimate() };
            let outcomes = forking.run(&texts, &|places| compiler.subject(&units, places))?;
            let finish = |(unit, outcome): &(&Loaded, Outcome)| match outcome {
                Ok(written) => {
                    self.update(|done| done.warnings.push(written.log.clone()));
                    self.finish(unit, then(unit, written))
                }
                Err(reason) => self.finish(unit, Ok(Err(reason.clone()))),
            };
            task.map(&Vec::from_iter(units.iter().copied().zip(outcomes)), finish)
                .into_iter()
                .collect::<Result<()>>()
        };
        // A batch is sized for one job on each pass. Its host passes soon end, so a target's can take a second job.
        let processes = if compiler.target.is_some() { task.engine().width().min(2) } else { 1 };
        let groups = fork::groups(&Vec::from_iter(units.iter().map(|(unit, _)| &unit.text)), processes);
        task.map(&groups, run_group).into_iter().collect()
    }

    fn finish(&self, unit: &Loaded, object: Result<Object>) -> Result<()> {
        let result = match unless_it_fails(object)?.flatten() {
            Ok(object) => identity::name_file(&object, &self.compiler.job, &unit.pass.source.path)?,
            Err(reason) => Err(reason),
        };
        self.store(unit.pass, unit.place, result)
    }

    fn store(&self, pass: &UnitPass, place: usize, result: std::result::Result<Blob, Reason>) -> Result<()> {
        let result = pass.store(self.task, result)?;
        self.update(|done| drop(done.results.insert(place, result)));
        Ok(())
    }

    fn update<T>(&self, change: impl FnOnce(&mut Computed) -> T) -> T {
        change(&mut self.done.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A relocatable object that still has the placeholder for its file's name.
type Object = std::result::Result<Vec<u8>, Reason>;
