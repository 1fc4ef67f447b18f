//! The host side of a batch: one front end, then a back end for each unit.

use std::collections::BTreeSet;

use engine::{Blob, Outputs, Task, parse_depfile};

use super::{
    Share,
    member::{Member, Parts},
    short_jobs, step, stubs,
};
use crate::{
    Error, Result,
    headers::DEPFILE,
    ir::{
        self, Request,
        host::{Reply, Split},
    },
    pass::{Input, OUTPUT, Pass},
    passes::Passes,
    source::identifiers,
};

pub(super) struct Object {
    /// `None` if only device code is wanted.
    pub blob: Option<Blob>,
    /// The kernels that it registers.
    pub kernels: Vec<String>,
}

pub(super) enum Outcome {
    /// With the warnings, if the compiler ran.
    Objects(Vec<Share<Object>>, String),
    Intruders(Vec<(usize, String)>),
}

const REPLY: &str = "reply";

pub(super) fn compile(task: &Task, passes: &Passes, input: &Input, members: &[&Member]) -> Result<Outcome> {
    let job =
        passes.host.as_ref().ok_or_else(|| Error::Unsupported("a batch needs a host pass".to_owned()))?;
    let (front_end, input) = &stubs::without_kernel_bodies(task, &step::front_end(job), input)?;
    let pass = Pass { input, job: front_end, target: None };
    let refinement = format!("{} {}", crate::own_code(task)?, passes.device_only);
    // Each module's object takes the module's place under its name.
    let outputs = pass.run_as(task, step::writing_ir, &refinement, |task, front_end| {
        let request = Request::SplitHost(describe(task, members, front_end.file(DEPFILE)?)?);
        let subject = format!("the host code of {}", input.subject);
        let (mut reply, modules) = step::split(task, &subject, front_end.file(OUTPUT)?, &request)?;
        let mut outputs = Outputs { log: front_end.log, ..Outputs::default() };
        drop(front_end.files);
        if let (Reply::Split(splits), false) = (&mut reply, passes.device_only) {
            let accepted = members
                .iter()
                .zip(&*splits)
                .filter_map(|(member, split)| Some((member, split.as_ref().ok()?)));
            let job = &job.clone().with(step::SHORT_NAMES);
            let action = |(member, split): (&&Member, &Split)| {
                let module = modules.file(&split.module)?;
                Ok(step::from_ir(
                    job,
                    "host back end",
                    member.unit.name.clone(),
                    module,
                    step::estimate(module, 0.3),
                ))
            };
            let actions = accepted.map(action).collect::<Result<Vec<_>>>()?;
            short_jobs::run_ahead(task, actions.iter().cloned())?;
            let objects = task.map(&actions, |action| Ok(task.run(action)?));
            for (split, object) in splits.iter_mut().filter(|split| split.is_ok()).zip(objects) {
                match (&split, super::unless_it_fails(object)?) {
                    (Ok(split), Ok(object)) => {
                        outputs.files.insert(split.module.clone(), object.file(OUTPUT)?.clone());
                        outputs.log += &object.log;
                    }
                    (_, object) => *split = Err(object.err().unwrap_or_default()),
                }
            }
        }
        outputs.files.insert(REPLY.to_owned(), Blob::new(serde_json::to_vec(&reply)?));
        Ok(outputs)
    })?;
    let splits = match serde_json::from_slice(&outputs.file(REPLY)?.bytes()?)? {
        Reply::Split(splits) => splits,
        Reply::Intruders(intruders) => return Ok(Outcome::Intruders(intruders)),
    };
    let object = |split: Share<Split>| {
        split.map(|Split { module, kernels }| Object { blob: outputs.files.get(&module).cloned(), kernels })
    };
    let objects = splits.into_iter().map(object).collect();
    Ok(Outcome::Objects(objects, if outputs.cached { String::new() } else { outputs.log }))
}

fn describe(task: &Task, members: &[&Member], depfile: &Blob) -> Result<Vec<ir::host::Unit>> {
    let all_parts = || members.iter().filter_map(|member| member.parts.as_ref());
    let shapes = || all_parts().flat_map(|parts| parts.segments().map(|segment| &segment.shape));
    // A template in a header finds a function by its arguments, wherever in the batch that function is declared.
    let functions: BTreeSet<&[u8]> = shapes()
        .flat_map(|shape| shape.functions.iter().chain(&shape.hidden))
        .map(String::as_bytes)
        .collect();
    let mut in_headers = BTreeSet::new();
    let headers =
        parse_depfile(&depfile.text()?).into_iter().filter_map(|path| task.engine().roots().real(&path));
    for header in headers.filter(|_| !functions.is_empty()) {
        in_headers
            .extend(identifiers(&fs_err::read(header)?).filter_map(|word| functions.get(word).copied()));
    }
    let describe = |parts: &Parts| {
        let own = &parts.own;
        let is_in_headers = |name: &&String| in_headers.contains(name.as_bytes());
        let overloads = parts.segments().flat_map(|segment| &segment.shape.functions).filter(is_in_headers);
        ir::host::Unit {
            main: own.shape.renamed.contains("main").then(|| format!("main{}", own.suffix)),
            calls_others: own.shape.calls_others,
            hidden_overload: parts
                .segments()
                .flat_map(|segment| &segment.shape.hidden)
                .find(is_in_headers)
                .cloned(),
            must_export: overloads.chain(own.shape.specialised.keys()).cloned().collect(),
        }
    };
    Ok(all_parts().map(describe).collect())
}
