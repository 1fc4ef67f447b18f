//! One program for each variant.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use amdgpu::Target;
use anyhow::Result;
use batch::Unit;
use engine::{Blob, Mode};
use toolchain::{Linker, Source, Toolchain};

use super::units::{Build, Rendered};
use crate::{Exit, inspect::scan_object, manifest::format::Limits};

pub struct Program {
    pub variant: String,
    pub targets: Vec<Target>,
    pub path: PathBuf,
}

impl Build<'_> {
    /// `support` is host code that is compiled once, and goes into every program. Rejected variants are left out.
    pub fn programs(
        &self,
        toolchain: &Toolchain,
        sources: &[Rendered],
        support: Vec<(String, Source)>,
        folder: &Path,
    ) -> Result<Vec<Program>> {
        let (session, task) = (self.session, self.session.engine.task());
        let flags = Arc::new(self.flags_for(self.targets, Some("--offload-host-only")));
        let unit = |(name, source)| Unit { name, source, flags: flags.clone(), affinity: Vec::new() };
        let support =
            session.plan(&toolchain.driver(), support.into_iter().map(unit).collect(), &self.batching)?;
        if session.only_plans {
            return self.compile(toolchain, sources, false, |_, _, _| Ok(())).map(|_| Vec::new());
        }
        let (linker, support_objects) = (Linker::new(&task, toolchain, self.flags)?, OnceLock::new());
        // Beside the batches, and not before them.
        let compile_support = || {
            support_objects.get_or_init(|| {
                let objects = support.iter().flat_map(|batch| session.compile_batch(&task, &batch.work));
                objects.map(|(_, object)| object).collect::<Option<Vec<Blob>>>()
            })
        };
        let link = |task: &engine::Task, rendered: &Rendered, object: &Blob| {
            let has_limits = self.family.spec.limits != Limits::default();
            if has_limits
                && !scan_object(task, object)?
                    .iter()
                    .all(|found| self.accepts(rendered.variant, &found.object))
            {
                return Ok(None);
            }
            let objects =
                [std::slice::from_ref(object), compile_support().as_deref().ok_or(Exit(1))?].concat();
            let (name, variant) = (rendered.unit_name(), rendered.variant.name.clone());
            let path = folder.join(&name);
            session.engine.publish(&linker.link(task, &name, &objects)?, &path, Mode::Executable)?;
            Ok(Some(Program { variant, targets: rendered.targets.clone(), path }))
        };
        let (_, programs) = task.join(compile_support, || self.compile(toolchain, sources, false, link));
        Ok(programs?.into_iter().flatten().collect())
    }
}
