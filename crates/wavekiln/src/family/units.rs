//! Turns variants into sources, and those into the toolchain's units.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use amdgpu::Target;
use anyhow::Result;
use batch::{Batching, Flags, Unit};
use engine::{Blob, Task};
use toolchain::{Source, Toolchain};

use super::{Family, MAIN, Variant};
use crate::session::Session;

/// How the name starts of the namespace that keeps a variant's names to itself, so that variants can be merged.
const PRIVATE_NAMESPACE: &str = "wavekiln_variant_";

/// One family's part of a build.
pub struct Build<'a> {
    pub session: &'a Session,
    pub family: &'a Family,
    pub variants: &'a [Variant],
    pub targets: &'a [Target],
    /// For the compiler and the linker.
    pub flags: &'a [String],
    /// Headers that lie beside the sources, by file name.
    pub headers: BTreeMap<String, Blob>,
    pub batching: Batching,
    pub folder: &'a Path,
}

/// A variant's source, for those of its targets that get this text.
pub struct Rendered<'a> {
    pub variant: &'a Variant,
    pub targets: Vec<Target>,
    /// Where the variant's text differs between targets, the one target of this.
    pub subfolder: PathBuf,
    pub text: String,
    affinity: Vec<String>,
}

impl Rendered<'_> {
    pub fn unit_name(&self) -> String {
        self.subfolder.join(&self.variant.name).display().to_string()
    }
}

impl<'a> Build<'a> {
    pub fn render(&self, with_main: bool) -> Result<Vec<Rendered<'a>>> {
        let (family, mut all) = (self.family, Vec::new());
        for variant in self.variants {
            let values = family.values(variant, None)?;
            let affinity = Vec::from_iter(family.group_by.iter().map(|name| values[name].to_string()));
            let rendered = |targets: &[Target], subfolder: String, text| Rendered {
                variant,
                targets: targets.to_vec(),
                subfolder: subfolder.into(),
                text,
                affinity: affinity.clone(),
            };
            let texts = variant.targets.iter().map(|target| family.source(variant, target, with_main));
            let mut texts = texts.collect::<Result<Vec<_>>>()?;
            if texts.windows(2).all(|pair| pair[0] == pair[1]) {
                all.extend(texts.pop().map(|text| rendered(&variant.targets, String::new(), text)));
            } else {
                let each = variant.targets.chunks(1).zip(texts);
                all.extend(each.map(|(own, text)| rendered(own, own[0].file_name(), text)));
            }
        }
        Ok(all)
    }

    pub fn file_name(&self, rendered: &Rendered) -> String {
        format!("{}.{}", rendered.variant.name, if self.family.is_opencl() { "cl" } else { "hip" })
    }

    pub fn source(&self, rendered: &Rendered) -> Source {
        Source::Generated { file_name: self.file_name(rendered), text: rendered.text.clone() }
    }

    pub fn flags_for(&self, targets: &[Target], more: Option<&str>) -> Flags {
        Flags {
            // Flags for the link come in the same list.
            args: self
                .flags
                .iter()
                .map(String::as_str)
                .chain(more)
                .chain(["-Qunused-arguments"])
                .map(String::from)
                .collect(),
            targets: targets.to_vec(),
            generated_headers: self.headers.clone(),
            ..Flags::default()
        }
    }

    /// Compiles the sources in batches, and hands each object to `then` as soon as its batch is done.
    pub fn compile<R: Send>(
        &self,
        toolchain: &Toolchain,
        sources: &[Rendered],
        device_only: bool,
        then: impl Fn(&Task, &Rendered, &Blob) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let mut flags = HashMap::new();
        let unit = |rendered: &Rendered| Unit {
            name: rendered.unit_name(),
            source: self.source(rendered),
            flags: Arc::clone(flags.entry(rendered.targets.clone()).or_insert_with(|| {
                // In a namespace, `main` is an ordinary function that does not return 0 by itself.
                let more = self.family.spec.namespace.then_some("-Werror=return-type");
                Arc::new(Flags { device_only, ..self.flags_for(&rendered.targets, more) })
            })),
            affinity: rendered.affinity.clone(),
        };
        let size = self.batching.size.or(self.family.spec.batch.map(Into::into));
        let batching = Batching { size, ..self.batching.clone() };
        let batches =
            self.session.plan(&toolchain.driver(), sources.iter().map(unit).collect(), &batching)?;
        let by_name: HashMap<_, _> =
            sources.iter().map(|rendered| (rendered.unit_name(), rendered)).collect();
        let mut results =
            self.session.compile(&batches, |task, unit, object| then(task, by_name[&unit.name], object))?;
        Ok(sources.iter().filter_map(|rendered| results.remove(&rendered.unit_name())).collect())
    }

    /// Whether code with these kernels keeps the family's limits.
    pub fn accepts(&self, variant: &Variant, code: &amdgpu::CodeObject) -> bool {
        let limits = &self.family.spec.limits;
        let breach = code.kernels.iter().find_map(|kernel| {
            let uses = [
                ("spilled registers", kernel.vgpr_spills + kernel.sgpr_spills, limits.spills),
                ("VGPRs", kernel.vgprs, limits.vgprs),
                ("SGPRs", kernel.sgprs, limits.sgprs),
                ("bytes of LDS", kernel.lds, limits.lds),
                ("bytes of scratch", kernel.scratch, limits.scratch),
            ];
            uses.into_iter()
                .find_map(|(what, used, limit)| Some((what, used, limit.filter(|&limit| used > limit)?)))
        });
        if let Some((what, used, limit)) = breach {
            let reason = format!("rejected, because it has {used} {what} and the limit is {limit}");
            self.session.engine.explain(&format!("{} for {}", variant.name, code.target), &reason);
        }
        breach.is_none()
    }
}

impl Family {
    fn source(&self, variant: &Variant, target: &Target, with_main: bool) -> Result<String> {
        let values = self.values(variant, Some(target))?;
        let mut parts = vec![self.render_template(&values)?];
        if with_main && self.templates.has(MAIN) {
            parts.push(self.templates.render(MAIN, &values)?);
        }
        if self.is_opencl() || !self.spec.namespace {
            return Ok(parts.concat());
        }
        let (heads, bodies): (String, String) =
            parts.iter().map(|part| batch::split_after_includes(part)).unzip();
        let namespace = format!("{PRIVATE_NAMESPACE}{}", variant.name);
        let mut text = format!("{heads}namespace {namespace} {{\n{bodies}\n}}\n");
        if with_main {
            text += &format!("int main(int argc, char** argv) {{ return {namespace}::main(argc, argv); }}\n");
        }
        Ok(text)
    }
}
