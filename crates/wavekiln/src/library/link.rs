//! Compiles units into one static or shared library.

use std::path::Path;

use amdgpu::Target;
use anyhow::{Context, Result, ensure};
use batch::{Batching, Unit};
use engine::{Blob, Mode};
use toolchain::{Archiver, Linker, Source, Toolchain};

use super::{
    check,
    sources::{self, Entry},
};
use crate::{session::Session, size};

/// Host code reaches its fat binaries with 32-bit offsets.
const LINK_REACH: u64 = 1 << 31;

pub struct Library<'a> {
    path: &'a Path,
    pub stem: &'a str,
    /// `.a`, `.so` or `.so.1`.
    pub ending: &'a str,
}

impl<'a> Library<'a> {
    pub fn at(path: &'a Path) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let at = name
            .rfind(".so.")
            .or([".a", ".so"].iter().find_map(|ending| Some(name.strip_suffix(ending)?.len())));
        let (stem, ending) = name
            .split_at(at.with_context(|| format!("`--out {}` must end in `.a` or `.so`", path.display()))?);
        Ok(Self { path, stem, ending })
    }

    fn is_shared(&self) -> bool {
        self.ending != ".a"
    }

    fn file_name(&self) -> String {
        format!("{}{}", self.stem, self.ending)
    }

    /// `targets` take the place of those in any flags.
    pub fn units(
        &self,
        session: &Session,
        entries: &[Entry],
        flags: &[String],
        targets: Option<Vec<Target>>,
    ) -> Result<Vec<Unit>> {
        let args = &[flags, &Vec::from_iter(self.is_shared().then(|| "-fPIC".to_owned()))].concat();
        sources::units(
            entries,
            &sources::Common { args, targets, product: self.file_name(), roots: session.engine.roots() },
        )
    }

    /// `checked` is how many batched sources to compile alone as well.
    pub fn build(
        &self,
        session: &Session,
        toolchain: &Toolchain,
        units: Vec<Unit>,
        batching: &Batching,
        flags: &[String],
        checked: Option<usize>,
    ) -> Result<()> {
        let source_name = |unit: &Unit| match &unit.source {
            Source::File(path) => path.file_name().unwrap_or_default().display().to_string(),
            Source::Generated { file_name, .. } => file_name.clone(),
        };
        let order = Vec::from_iter(units.iter().map(|unit| (unit.name.clone(), source_name(unit) + ".o")));
        let batches = session.plan(&toolchain.driver(), units, batching)?;
        let objects = session.compile(&batches, |_, _, object| Ok(object.clone()))?;
        if let Some(wanted) = checked {
            check::run(session, &batches, &objects, wanted)?;
        }
        let members = order.into_iter().map(|(unit, member)| (member, objects[&unit].clone()));
        self.link(session, toolchain, members.collect(), flags)
    }

    /// `members` are file names with their contents.
    pub fn link(
        &self,
        session: &Session,
        toolchain: &Toolchain,
        members: Vec<(String, Blob)>,
        flags: &[String],
    ) -> Result<()> {
        let (task, name, path) = (session.engine.task(), self.file_name(), self.path.display());
        if let Some(problem) = beyond_reach(&members)? {
            ensure!(!self.is_shared(), "`{path}` cannot be linked: {problem}");
            session.console.line(&format!("warning: no program can link all of `{path}`: {problem}"));
        }
        let (library, mode) = if self.is_shared() {
            let mode = ["-shared", "-Xlinker", "-soname", "-Xlinker", &name].map(String::from);
            let objects = Vec::from_iter(members.into_iter().map(|(_, object)| object));
            (
                Linker::new(&task, toolchain, &[&mode[..], flags].concat())?.link(&task, &name, &objects)?,
                Mode::Executable,
            )
        } else {
            (Archiver::new(&task, toolchain)?.archive(&task, &name, &members)?, Mode::Plain)
        };
        Ok(session.engine.publish(&library, self.path, mode).map(drop)?)
    }
}

/// What to tell the user if the objects' fat binaries add up to more than a link can reach.
fn beyond_reach(objects: &[(String, Blob)]) -> Result<Option<String>> {
    if objects.iter().map(|(_, object)| object.digest().size).sum::<u64>() < LINK_REACH {
        return Ok(None);
    }
    let sizes =
        objects.iter().map(|(name, object)| Ok((amdgpu::edit::fat_binary_size(&object.bytes()?)?, name)));
    let mut sizes = sizes.collect::<Result<Vec<_>>>()?;
    sizes.sort_by(|a, b| b.cmp(a));
    let total: u64 = sizes.iter().map(|(size, _)| size).sum();
    let largest: String =
        sizes.iter().take(5).map(|(bytes, name)| format!("  {:>8}  {name}\n", size::show(*bytes))).collect();
    Ok((total >= LINK_REACH).then(|| {
        format!(
            "its GPU code adds up to {}, and host code can reach only {}. The largest are:\n{largest}\
             hint: add `--offload-compress` to the flags, or pass `--split-by-arch`",
            size::show(total),
            size::show(LINK_REACH)
        )
    }))
}
