//! Gives a pass that needs only kernels' signatures copies of the headers in which [the kernels' bodies are discarded](kernel_bodies).

use engine::{Blob, Task, parse_depfile};

use crate::{
    Result,
    headers::DEPFILE,
    job::Job,
    pass::{Input, Pass},
    source::kernel_bodies,
};

/// What the copies could bring about. The device passes read the real headers, and warn about those.
const SILENCED: [&str; 5] = [
    "-Wno-c++17-extensions",
    "-Wno-pre-c++17-compat",
    "-Wno-unneeded-internal-declaration",
    "-Wno-unneeded-member-function",
    "-Wno-unused-template",
];

pub(super) fn without_kernel_bodies(task: &Task, job: &Job, input: &Input) -> Result<(Job, Input)> {
    let scan = Pass { input, job, target: None }.preprocessor(&["-Eonly"]);
    let scan = engine::Action { outputs: vec![DEPFILE.to_owned()], ..scan };
    let (mut job, mut input) = (job.clone(), input.clone());
    // If it fails, the real pass gives the message.
    let Ok(scanned) = super::unless_it_fails(task.run(&scan).map_err(Into::into))? else {
        return Ok((job, input));
    };
    let own_files = input.files.len();
    // The option splits its value at a semicolon.
    for header in parse_depfile(&scanned.file(DEPFILE)?.text()?).iter().filter(|path| !path.contains(';')) {
        let text = task.engine().roots().real(header).and_then(|path| std::fs::read_to_string(path).ok());
        let text = text.filter(|text| text.contains("__global__"));
        if let Some(copy) = text.and_then(|text| kernel_bodies::discard(&text)) {
            let name = format!("wk-header-{}", input.files.len());
            job = job.with(["-remap-file".to_owned(), format!("{header};{name}")]);
            input.files.push((name, Blob::new(copy)));
        }
    }
    Ok((if input.files.len() > own_files { job.with(SILENCED) } else { job }, input))
}
