//! The host side of a batch: one front end, then a back end for each unit.

use std::collections::BTreeSet;

use engine::{Blob, Outputs, Task};

use super::{
    Share,
    member::{Member, Parts},
    step,
};
use crate::{
    Error, Result,
    headers::{DEPFILE, parse_depfile},
    ir::{self, MODULE, Request},
    pass::{Input, OUTPUT, Pass},
    passes::Passes,
    source::identifiers,
};

pub(super) struct Object {
    pub blob: Blob,
    /// The kernels that it registers.
    pub kernels: Vec<String>,
}

const KERNELS: &str = "kernels";

/// Returns each unit's object, and the warnings if the compiler ran.
pub(super) fn compile(
    task: &Task,
    passes: &Passes,
    input: &Input,
    members: &[&Member],
) -> Result<(Vec<Share<Object>>, String)> {
    let job =
        passes.host.as_ref().ok_or_else(|| Error::Unsupported("a batch needs a host pass".to_owned()))?;
    let pass = Pass { input, job: &step::front_end(job), target: None };
    let outputs = pass.run_then(task, &crate::own_code(task)?, |task, front_end| {
        let request = Request::SplitHost(describe(task, members, front_end.file(DEPFILE)?)?);
        let (splits, modules): (Vec<Share<ir::host::Split>>, _) = step::split(
            task,
            &format!("the host code of {}", input.subject),
            (MODULE, front_end.file(OUTPUT)?),
            &request,
        )?;
        let mut outputs = Outputs { log: front_end.log, ..Outputs::default() };
        drop(front_end.files);

        let objects =
            task.map(&Vec::from_iter(members.iter().zip(splits)), |(member, split)| -> Result<Share<_>> {
                let split = match split {
                    Ok(split) => split,
                    Err(reason) => return Ok(Err(reason.clone())),
                };
                let module = modules.file(&split.module)?;
                let action = step::from_ir(
                    job,
                    "host back end",
                    member.unit.name.clone(),
                    module,
                    step::estimate(module, 0.3),
                );
                super::unless_it_fails(
                    task.run(&action).map(|object| (object, split.kernels.clone())).map_err(Error::from),
                )
            });
        let mut kernels = Vec::new();
        for (index, object) in objects.into_iter().enumerate() {
            let object = object?;
            if let Ok((object, _)) = &object {
                outputs.files.insert(index.to_string(), object.file(OUTPUT)?.clone());
                outputs.log += &object.log;
            }
            kernels.push(object.map(|(_, kernels)| kernels));
        }
        outputs.files.insert(KERNELS.to_owned(), Blob::new(serde_json::to_vec(&kernels)?));
        Ok(outputs)
    })?;
    let kernels: Vec<Share<Vec<String>>> = serde_json::from_slice(&outputs.file(KERNELS)?.bytes()?)?;
    let object = |(index, kernels): (usize, Share<_>)| match kernels {
        Ok(kernels) => Ok(Ok(Object { blob: outputs.file(&index.to_string())?.clone(), kernels })),
        Err(reason) => Ok(Err(reason)),
    };
    let objects = kernels.into_iter().enumerate().map(object).collect::<Result<_>>()?;
    Ok((objects, if outputs.cached { String::new() } else { outputs.log }))
}

fn describe(task: &Task, members: &[&Member], depfile: &Blob) -> Result<Vec<ir::host::Unit>> {
    let all_parts = || members.iter().filter_map(|member| member.parts.as_ref());
    let shapes = || all_parts().flat_map(|parts| parts.segments().map(|segment| &segment.shape));
    // A template in a header finds a function by its arguments, wherever in the batch that function is declared.
    let functions: BTreeSet<&[u8]> =
        shapes().flat_map(|shape| &shape.functions).map(String::as_bytes).collect();
    let mut in_headers = BTreeSet::new();
    let headers =
        parse_depfile(&depfile.text()?).into_iter().filter_map(|path| task.engine().roots().real(&path));
    for header in headers.filter(|_| !functions.is_empty()) {
        in_headers
            .extend(identifiers(&fs_err::read(header)?).filter_map(|word| functions.get(word).copied()));
    }
    let describe = |parts: &Parts| {
        let own = &parts.own;
        let functions = parts.segments().flat_map(|segment| &segment.shape.functions);
        let overloads = functions.filter(|name| in_headers.contains(name.as_bytes()));
        ir::host::Unit {
            main: own.shape.renamed.contains("main").then(|| format!("main{}", own.suffix)),
            calls_others: own.shape.calls_others,
            must_export: overloads.chain(own.shape.specialised.keys()).cloned().collect(),
        }
    };
    Ok(all_parts().map(describe).collect())
}
