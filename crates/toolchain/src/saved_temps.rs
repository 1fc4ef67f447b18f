//! Patches the prefetch sites of an object that is already built, from the assembly text that `--save-temps` kept.
//!
//! The text is assembled again only to measure it. Apart from the sites, the object keeps the code that it has.

use std::path::{Path, PathBuf};

use amdgpu::{
    CodeObject, Target, bundle, edit,
    prefetch::{self, Patch, Site},
};
use engine::{Blob, Task};

use crate::{
    Error, Result, assemble, driver,
    pass::{OUTPUT, subject},
    prefetch::{about, annotate},
    rocm,
};

pub struct Patcher<'a> {
    /// An absolute path.
    pub clang: &'a Path,
    /// Patch only the sites with this label.
    pub label: Option<&'a str>,
    /// Patch only the code for this processor.
    pub processor: Option<&'a str>,
}

pub struct Patched {
    /// The new object, if it differs from the old one.
    pub object: Option<Vec<u8>>,
    pub parts: Vec<Part>,
}

/// An object's code for one target.
pub struct Part {
    pub target: Target,
    pub patches: Vec<Patch>,
    /// The text that was assembled.
    pub annotated: Blob,
    pub code_object: Vec<u8>,
}

impl Patcher<'_> {
    pub fn add_roots(&self, roots: engine::Roots) -> Result<engine::Roots> {
        rocm::add_roots(roots, None, self.clang)
    }

    /// `folders` are those in which the compiler may have left the text.
    pub fn patch(&self, task: &Task, object: &Path, folders: &[&Path]) -> Result<Patched> {
        let name = object.display().to_string();
        let host = fs_err::read(object)?;
        let fat_binary = edit::fat_binary(&host).map_err(about(&name))?;
        let mut entries = fat_binary.map_or(Ok(Vec::new()), bundle::read).map_err(about(&name))?;
        let (mut parts, mut has_changed) = (Vec::new(), false);
        for (target, code) in &mut entries {
            if !prefetch::applies_to(target) || self.processor.is_some_and(|only| only != target.processor())
            {
                continue;
            }
            let subject = subject(&name, Some(target));
            let (annotated, mut sites) =
                self.measure(task, &subject, &texts(object, target, folders), code)?;
            sites.retain(|site| self.label.is_none_or(|label| label == site.label));
            let before = code.clone();
            let patches = prefetch::patch(code, sites).map_err(about(&subject))?;
            has_changed |= *code != before;
            parts.push(Part { target: target.clone(), patches, annotated, code_object: code.clone() });
        }
        let rebuild = |old| {
            let entries: Vec<_> =
                entries.iter().map(|(target, code)| (target.clone(), code.as_slice())).collect();
            edit::embed_fat_binary(&host, &bundle::write(&entries, bundle::Format::of(old))?)
        };
        let object = fat_binary.filter(|_| has_changed).map(rebuild).transpose().map_err(about(&name))?;
        Ok(Patched { object, parts })
    }

    /// Takes the first text that gives `code`. Sources of one name overwrite each other's, and an old one may remain.
    fn measure(
        &self,
        task: &Task,
        subject: &str,
        texts: &[PathBuf],
        code: &[u8],
    ) -> Result<(Blob, Vec<Site>)> {
        let summary = CodeObject::parse(code).map_err(about(subject))?;
        let mut command = vec![self.clang.display().to_string()];
        command.extend(rocm::device_arguments(&summary.target));
        command.extend(
            summary.kernels.iter().any(|kernel| kernel.wave_size == 64).then(|| "-mwavefrontsize64".into()),
        );
        command.extend(["-c", "-x", "assembler", "/dev/null", "-o", OUTPUT].map(String::from));
        let jobs = driver::ask(task, &command)?.jobs;
        let job = jobs.first().ok_or_else(|| Error::Unsupported(format!("`{}` is not clang", command[0])))?;

        let mut first_error = None;
        for path in texts.iter().filter(|path| path.is_file()) {
            let name = path.display().to_string();
            let attempt = annotate(&name, &Blob::new(fs_err::read(path)?)).and_then(|text| {
                let object = assemble::run(task, job, &name, text.clone())?.bytes()?;
                Ok(prefetch::is_linked_from(code, &object)?.then_some((text, prefetch::sites(&object)?)))
            });
            match attempt {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => first_error.get_or_insert(Error::Unsupported(format!(
                    "`{name}` is not the text of {subject}; build it again, with `-save-temps=obj` if two \
                     sources have the same name"
                ))),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or(Error::NotFound {
            what: "the assembly text",
            tried: texts.to_vec(),
            hint: "compile with `--save-temps`, or through `wavekiln cc --prefetch`, which needs no later step",
        }))
    }
}

/// Clang names the text after the source, and CMake names the object `SOURCE.o`.
fn texts(object: &Path, target: &Target, folders: &[&Path]) -> Vec<PathBuf> {
    let source = Path::new(object.file_stem().unwrap_or_default());
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    folders.iter().map(|folder| folder.join(format!("{stem}-hip-amdgcn-amd-amdhsa-{target}.s"))).collect()
}
