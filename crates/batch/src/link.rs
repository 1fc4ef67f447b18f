//! The driver's steps after the passes: a link for each target, the bundle, and its place in the host's object.

use engine::{Blob, Key, Outputs, Task};
use toolchain::{
    Result,
    pass::{Input, OUTPUT},
};

use crate::{
    alone::passes::{DEVICE_OBJECT, Passes},
    fork::{identity, short_jobs},
};

/// Each source comes with an object for each target and then the host's. Returns the finished object of each.
pub fn all(task: &Task, passes: &Passes, sources: &[(&Input, &[Blob])]) -> Result<Vec<Result<Outputs>>> {
    let later_steps = passes.with_later_steps(task, Key::new("linked passes"))?;
    let looked_up = task.map(sources, |&(input, objects)| {
        let key = later_steps
            .clone()
            .with("the id", &input.cuid)
            .with_all("an object", objects.iter().map(Blob::digest));
        let state = match task.cached(&key)? {
            Some(outputs) => Ok(outputs),
            None => {
                let identified =
                    objects.iter().map(|object| Ok(task.spill(&identity::name_unit(object, &input.cuid)?)?));
                Err(identified.collect::<Result<Vec<_>>>()?)
            }
        };
        Ok((input, key, state))
    });
    let looked_up = looked_up.into_iter().collect::<Result<Vec<_>>>()?;

    for (place, device) in passes.devices.iter().enumerate().filter(|(_, device)| !device.prefetch) {
        let missing = looked_up.iter().filter_map(|(input, _, state)| Some((input, state.as_ref().err()?)));
        let actions = missing.map(|(input, objects)| device.link_action(&input.subject, &objects[place]));
        short_jobs::run_ahead(task, DEVICE_OBJECT, actions)?;
    }
    Ok(task.map(&looked_up, |(input, key, state)| match state {
        Ok(outputs) => Ok(outputs.clone()),
        Err(objects) => task.memo(None, key, |task| link(task, passes, input, objects)),
    }))
}

fn link(task: &Task, passes: &Passes, input: &Input, objects: &[Blob]) -> Result<Outputs> {
    let (mut code_objects, mut log) = (Vec::new(), String::new());
    for (device, object) in passes.devices.iter().zip(objects) {
        let outputs = device.link(task, &input.subject, object)?;
        code_objects.push(outputs.file(OUTPUT)?.clone());
        log += &outputs.log;
    }
    let object = passes.assemble(objects.get(passes.devices.len()), &code_objects)?;
    Ok(Outputs { log, ..Outputs::from_files([(OUTPUT, task.spill(&object)?)]) })
}
