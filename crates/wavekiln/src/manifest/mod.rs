//! `wavekiln.toml`: reads it, and checks all that can be checked before anything is built.

pub mod build;
mod document;
pub mod format;
pub mod init;
mod listing;
pub mod plan;

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use amdgpu::Target;
use anyhow::{Result, ensure};
pub use document::Document;
use format::Output;
use toml::Spanned;
use toolchain::Source;

use crate::{
    ck,
    family::Family,
    library::anchor_paths,
    names::{did_you_mean, is_identifier},
    options::{ArchOption, CkOption},
};

pub const FILE_NAME: &str = "wavekiln.toml";

pub struct Project {
    pub document: Document,
    /// Where the manifest's paths start. It is empty for the current folder.
    pub folder: PathBuf,
    pub families: Vec<Family>,
    /// Without its families.
    pub manifest: format::Manifest,
}

impl Project {
    /// `path` is the manifest or its folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        ensure!(
            path.exists(),
            "`{}` does not exist\nhint: `wavekiln init` writes one to start from",
            path.display()
        );
        let document = Document::load(&path)?;
        // However the manifest was reached, its sources must have the same names.
        let folder = fs_err::canonicalize(std::path::absolute(&path)?.with_file_name(""))?;
        let folder = folder.strip_prefix(std::env::current_dir()?).unwrap_or(&folder).to_owned();
        let mut manifest: format::Manifest = document.parse_toml()?;
        check_names(&manifest, &document)?;
        let mut families = Vec::new();
        for (name, spec) in std::mem::take(&mut manifest.family) {
            let family =
                Family::new(name.get_ref(), spec, &document, &|file| Document::load(&folder.join(file)))?;
            check_outputs(&family, &document)?;
            families.push(family);
        }
        Ok(Self { document, folder, families, manifest })
    }

    /// Empty if neither the option nor the manifest gives any.
    pub fn targets(&self, option: &ArchOption) -> Result<Vec<Target>> {
        if let Some(targets) = option.given()? {
            return Ok(targets);
        }
        let (mut list, mut targets) = (String::new(), Vec::new());
        for id in &self.manifest.arch {
            list.extend([id.get_ref(), ","]);
            targets = Target::parse_list(&list).map_err(|error| self.document.error(id, error))?;
        }
        Ok(targets)
    }

    /// CK's, the manifest's, a section's own and then `last`, with optimisation on unless they say otherwise.
    pub fn flags(
        &self,
        own: &[String],
        ck: Option<(&CkOption, &[Target])>,
        last: &[String],
    ) -> Result<Vec<String>> {
        let first = match ck {
            Some((option, targets)) => ck::flags(&option.with("include/ck/ck.hpp")?, targets, None),
            None => vec!["-O3".to_owned()],
        };
        let written = anchor_paths([&self.manifest.flags, own].concat(), &self.folder)?;
        Ok([&first, &written, last].concat())
    }

    /// The files that some paths or glob patterns name, in order and each once.
    pub fn files(&self, patterns: &[Spanned<String>]) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for pattern in patterns {
            let literal = self.folder.join(pattern.get_ref());
            let folder = PathBuf::from(glob::Pattern::escape(&self.folder.to_string_lossy()));
            let matches = match glob::glob(&folder.join(pattern.get_ref()).to_string_lossy()) {
                _ if literal.is_file() => vec![literal],
                Ok(paths) => paths.collect::<Result<_, _>>()?,
                Err(error) => return Err(self.document.error(pattern, error)),
            };
            if matches.is_empty() {
                return Err(self
                    .document
                    .error(pattern, "no file matches this; paths start at the manifest's folder"));
            }
            files.extend(matches);
        }
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.clone()));
        Ok(files)
    }

    pub fn support_sources(&self, family: &Family) -> Result<Vec<(String, Source)>> {
        let name = |path: &Path| path.strip_prefix(&self.folder).unwrap_or(path).display().to_string();
        Ok(self
            .files(&family.spec.sources)?
            .into_iter()
            .map(|path| (name(&path), Source::File(path)))
            .collect())
    }

    pub fn tuning_path(&self, family: &Family) -> PathBuf {
        self.folder.join(format!("{}.tuning.json", family.name))
    }
}

fn check_names(manifest: &format::Manifest, document: &Document) -> Result<()> {
    let format::Manifest { family, library, shard, tensile, .. } = manifest;
    let mut seen = BTreeSet::new();
    for name in family.keys().chain(library.keys()).chain(shard.keys()).chain(tensile.keys()) {
        if !is_identifier(name.get_ref()) || !seen.insert(name.get_ref()) {
            return Err(
                document.error(name, "each table needs a name of its own, of letters, digits and `_`")
            );
        }
    }
    if seen.is_empty() {
        let message =
            "there is nothing to build; add a `[family.NAME]`, `[library.NAME]` or `[tensile.NAME]`";
        return Err(document.error(&Spanned::new(0..0, ()), message));
    }
    for (name, library) in library {
        if let Some(unknown) = library.shards.iter().find(|name| !shard.contains_key(*name)) {
            let hint = did_you_mean(unknown.get_ref(), shard.keys().map(Spanned::get_ref));
            return Err(document.error(unknown, format!("there is no `[shard.{unknown}]`{hint}")));
        }
        if library.sources.is_empty() && library.shards.is_empty() {
            return Err(document.error(name, "this library is empty; give it `sources` or `shards`"));
        }
    }
    Ok(())
}

fn check_outputs(family: &Family, document: &Document) -> Result<()> {
    let (spec, Some(outputs)) = (&family.spec, &family.spec.outputs) else { return Ok(()) };
    let problem = match () {
        () if outputs.get_ref().is_empty() => "name at least one output",
        () if spec.makes(Output::Library) && spec.makes(Output::LazyLibrary) => "choose one form of library",
        () if spec.makes(Output::Programs) && family.is_opencl() => {
            "an OpenCL family gives no programs; use a library"
        }
        () => return Ok(()),
    };
    Err(document.error(outputs, problem))
}

pub fn schema() -> Result<String> {
    Ok(serde_json::to_string_pretty(&schemars::schema_for!(format::Manifest))? + "\n")
}
