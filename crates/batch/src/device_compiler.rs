//! Generated HIP for one target, for recipes that edit the objects before they are linked.

use amdgpu::{Target, bundle::Format};
use engine::{Blob, Cost, Digest, Task};
use toolchain::{
    Error, Result, driver,
    pass::{Input, OUTPUT},
    rocm,
};

use crate::{
    alone::passes::Passes,
    fork::identity,
    member::{Compilers, Member},
    unit::short_hash,
    unit_pass::Merging,
    way::{Cause, Reason, Route},
};

const FILE_NAME: &str = "kernels.hip";

pub struct DeviceCompiler {
    passes: Passes,
    compilers: std::result::Result<Compilers, Reason>,
    /// Of the HIP that the driver found: major and minor.
    pub hip_version: Option<(u32, u32)>,
}

/// A source without templates, so that only its headers are worth sharing.
pub struct DeviceSource<'a> {
    pub name: &'a str,
    pub text: Blob,
    pub estimate: Cost,
}

impl DeviceCompiler {
    /// `command` starts with the driver's absolute path, asks for device code only, and names no target or file.
    pub fn new(task: &Task, command: &[String], target: &Target) -> Result<Self> {
        let rest = [&format!("--offload-arch={target}"), "-c", "-x", "hip", "/dev/null", "-o", OUTPUT]
            .map(String::from);
        let answer = driver::ask(task, &[command, &rest].concat())?;
        let passes =
            Passes::recognise(&answer.jobs, Format::Plain, false).filter(|passes| passes.devices.len() == 1);
        let passes = passes.ok_or_else(|| {
            Error::Unsupported(format!(
                "`{}` compiles device code in steps that wavekiln does not know",
                command[0]
            ))
        })?;
        let compilers = Compilers::new(task, &passes, &Merging::Never(Cause::NoTemplates.into()))?;
        Ok(Self { passes, compilers, hip_version: answer.rocm.as_deref().and_then(rocm::hip_version) })
    }

    /// Of everything that decides the code, apart from the source and its headers.
    pub fn digest(&self, task: &Task) -> Result<Digest> {
        let nothing = DeviceSource { name: "", text: Blob::new(""), estimate: Cost::default() };
        Ok(self.passes.key(task, "device compiler", &nothing.input())?.digest())
    }

    /// Returns a relocatable object for each source.
    pub fn compile(&self, task: &Task, sources: &[DeviceSource]) -> Result<Vec<Result<Blob>>> {
        let Ok(compilers) = &self.compilers else {
            let device = &self.passes.devices[0];
            return Ok(
                task.map(sources, |it| Ok(device.compile_source(task, &it.input())?.file(OUTPUT)?.clone()))
            );
        };
        let members = prepare(task, compilers, sources, true)?;
        let (compiled, _) = compilers.compile(task, &Vec::from_iter(&members))?;
        Ok(members
            .iter()
            .zip(compiled)
            .map(|(member, it)| identity::name_unit(&it.objects?[0], &member.input.cuid))
            .collect())
    }

    /// For `--plan`: the way that each source takes unless a compiler fails.
    pub fn routes(&self, task: &Task, sources: &[DeviceSource]) -> Result<Vec<Route>> {
        match &self.compilers {
            Ok(compilers) => {
                compilers.routes(task, &Vec::from_iter(&prepare(task, compilers, sources, false)?))
            }
            Err(reason) => Ok(vec![Route::alone(reason.clone()); sources.len()]),
        }
    }

    pub fn link(&self, task: &Task, name: &str, object: &Blob) -> Result<Blob> {
        Ok(self.passes.devices[0].link(task, name, object)?.file(OUTPUT)?.clone())
    }
}

fn prepare(
    task: &Task,
    compilers: &Compilers,
    sources: &[DeviceSource],
    look_up: bool,
) -> Result<Vec<Member>> {
    sources
        .iter()
        .map(|source| compilers.prepare(task, source.input(), &source.text.bytes()?, look_up))
        .collect()
}

impl DeviceSource<'_> {
    fn input(&self) -> Input {
        Input {
            subject: self.name.to_owned(),
            path: FILE_NAME.to_owned(),
            files: vec![(FILE_NAME.to_owned(), self.text.clone())],
            cuid: short_hash(self.name),
            estimate: self.estimate,
        }
    }
}
