//! A code object for each variant and target.

use amdgpu::{CodeObject, Target};
use anyhow::Result;
use engine::{Blob, Task};
use toolchain::{Toolchain, opencl};

use super::units::{Build, Rendered};

pub struct Code {
    pub variant: String,
    pub target: Target,
    pub blob: Blob,
    pub kernels: Vec<String>,
}

impl Build<'_> {
    /// Rejected variants are left out.
    pub fn hip_code(&self, toolchain: &Toolchain, sources: &[Rendered]) -> Result<Vec<Code>> {
        let code = self.compile(toolchain, sources, true, |task, rendered, bundle| {
            let entries = amdgpu::bundle::read(&bundle.bytes()?)?.into_iter();
            entries
                .map(|(target, bytes)| self.code(task, rendered, target, &Blob::new(bytes)))
                .collect::<Result<Vec<_>>>()
        })?;
        Ok(code.into_iter().flatten().flatten().collect())
    }

    pub fn opencl_code(&self, compiler: &opencl::Compiler, sources: &[Rendered]) -> Result<Vec<Code>> {
        let sources = Vec::from_iter(sources.iter().map(|it| (it, self.source(it), &it.targets[..])));
        let code = crate::opencl::compile(
            self.session,
            compiler,
            self.flags,
            &sources,
            |task, rendered, target, compiled| {
                self.code(task, rendered, target.clone(), &compiled.code_object)
            },
        )?;
        Ok(code.into_iter().flatten().collect())
    }

    fn code(&self, task: &Task, rendered: &Rendered, target: Target, blob: &Blob) -> Result<Option<Code>> {
        let object = CodeObject::parse(&blob.bytes()?)?;
        if !self.accepts(rendered.variant, &object) {
            return Ok(None);
        }
        let kernels = object.kernels.into_iter().map(|kernel| kernel.name).collect();
        Ok(Some(Code { variant: rendered.variant.name.clone(), target, blob: task.spill(blob)?, kernels }))
    }
}
