//! A code object for each variant and target.

use amdgpu::{CodeObject, Target};
use anyhow::Result;
use engine::{Blob, Goal, Task};
use toolchain::{Source, Toolchain, opencl};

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
        let pipelines = crate::opencl::pipelines(self.session, compiler, self.targets, self.flags)?;
        let mut goals = Vec::new();
        for pipeline in &pipelines {
            goals.extend(sources.iter().filter(|it| it.targets.contains(&pipeline.target)).map(|rendered| {
                Goal {
                    label: pipeline.label(&rendered.variant.name),
                    units: 1,
                    estimate: 0.2,
                    work: (rendered, pipeline),
                }
            }));
        }
        let code = self.session.reach(&goals, |task, (rendered, pipeline)| {
            let source =
                Source::Generated { file_name: self.file_name(rendered), text: rendered.text.clone() };
            let compiled = pipeline.compile(task, &source, &pipelines[0])?;
            self.session.show_compiler_log(&compiled.warnings);
            self.code(task, rendered, pipeline.target.clone(), &compiled.code_object)
        })?;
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
