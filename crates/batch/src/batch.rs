//! Units that are compiled together, from their passes to a finished object for each.

use std::sync::Arc;

use engine::{Blob, Goal, Outputs, Task};
use toolchain::{
    Error, Result,
    pass::{Input, OUTPUT},
};

use crate::{
    Unit,
    alone::{Pipeline, Setup},
    link,
    member::{Compilers, Member, Objects},
    way::{Reason, Route},
};

pub struct Batch {
    setup: Arc<Setup>,
    units: Vec<Unit>,
    work: Work,
}

pub(crate) enum Work {
    Alone(Input, Reason),
    Shared(Arc<Compilers>, Vec<Member>),
}

#[derive(Default)]
pub struct Compiled {
    /// In the order of [`Batch::units`].
    pub objects: Vec<Result<Blob>>,
    /// In the same order: the way of each unit that had to be compiled.
    pub routes: Vec<Option<Route>>,
    /// What the compilers that ran in this build printed.
    pub warnings: Vec<String>,
}

impl Batch {
    pub(crate) fn new(setup: Arc<Setup>, units: Vec<Unit>, work: Work) -> Self {
        Self { setup, units, work }
    }

    pub fn units(&self) -> &[Unit] {
        &self.units
    }

    /// Whether its units may get something other than the plain compile.
    pub fn is_shared(&self) -> bool {
        matches!(self.work, Work::Shared(..))
    }

    pub fn into_goal(self) -> Goal<Self> {
        let passes = match &self.work {
            Work::Alone(..) => 3,
            Work::Shared(_, members) => members.iter().map(|member| member.missing().count()).sum(),
        };
        let label = crate::name_of_several(&self.units[0].name, self.units.len());
        Goal { label, units: self.units.len(), estimate: 0.1 + 6.0 * passes as f64, work: self }
    }

    /// For `--plan`: the way that each unit takes unless a compiler fails.
    pub fn routes(&self, task: &Task) -> Result<Vec<Route>> {
        match &self.work {
            Work::Alone(_, reason) => Ok(vec![Route::alone(reason.clone())]),
            Work::Shared(compilers, members) => compilers.routes(task, &Vec::from_iter(members)),
        }
    }

    pub fn compile(&self, task: &Task) -> Compiled {
        let (compilers, members) = match &self.work {
            Work::Alone(input, reason) => return self.compile_alone(task, input, reason),
            Work::Shared(compilers, members) => (compilers, Vec::from_iter(members)),
        };
        let attempt = || {
            let (passes, warnings) = compilers.compile(task, &members)?;
            let ready = members
                .iter()
                .zip(&passes)
                .filter_map(|(member, it)| Some((&member.input, &**it.objects.as_ref().ok()?)));
            let linked = link::all(task, &compilers.passes, &Vec::from_iter(ready))?;
            Ok((passes, linked, warnings))
        };
        let (passes, linked, warnings) = match attempt() {
            Ok(done) => done,
            Err(error) => {
                let errors = [error].into_iter().chain(std::iter::repeat_with(|| Error::WithBatch));
                let objects = errors.take(members.len()).map(Err).collect();
                return Compiled { objects, routes: vec![None; members.len()], warnings: Vec::new() };
            }
        };
        let (mut compiled, mut linked) = (Compiled { warnings, ..Compiled::default() }, linked.into_iter());
        for (member, Objects { objects, route }) in members.iter().zip(passes) {
            match objects.map(|_| linked.next().unwrap_or(Err(Error::WithBatch))) {
                // The plain compile has the last word on a link that failed, too.
                Ok(Err(error)) if error.is_command_failure() => {
                    compiled.append(self.compile_alone(
                        task,
                        &member.input,
                        &Reason::failure(&error.to_string()),
                    ));
                }
                outputs => compiled.push(outputs.flatten(), route),
            }
        }
        compiled
    }

    /// Gives one unit the plain compile, whatever the batch would do.
    pub fn compile_plainly(&self, task: &Task, index: usize) -> Result<Blob> {
        let input = match &self.work {
            Work::Alone(input, _) => input,
            Work::Shared(_, members) => &members[index].input,
        };
        Ok(self.setup.compile_alone(task, input)?.blob)
    }

    /// The whole object is remembered too, or a build with nothing to do would bundle and compress it again.
    fn compile_alone(&self, task: &Task, input: &Input, reason: &Reason) -> Compiled {
        let mut has_run = true;
        let mut compile = |task: &Task| {
            let object = self.setup.compile_alone(task, input)?;
            has_run = !object.cached;
            let log = if object.cached { String::new() } else { object.log };
            Ok(Outputs { log, ..Outputs::from_files([(OUTPUT, task.spill(&object.blob)?)]) })
        };
        let outputs = match &self.setup.pipeline {
            Pipeline::Passes(passes) => {
                passes.key(task, "object", input).and_then(|key| task.memo(None, &key.private(), compile))
            }
            Pipeline::Chain(_) => compile(task),
        };
        let has_run = has_run && !outputs.as_ref().is_ok_and(|outputs| outputs.cached);
        let mut compiled = Compiled::default();
        compiled.push(outputs, has_run.then(|| Route::alone(reason.clone())));
        compiled
    }
}

impl Compiled {
    fn push(&mut self, outputs: Result<Outputs>, route: Option<Route>) {
        self.warnings
            .extend(outputs.iter().filter(|outputs| !outputs.cached).map(|outputs| outputs.log.clone()));
        self.objects.push(outputs.and_then(|outputs| Ok(outputs.file(OUTPUT)?.clone())));
        self.routes.push(route);
    }

    fn append(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.routes.extend(other.routes);
        self.warnings.extend(other.warnings);
    }
}
