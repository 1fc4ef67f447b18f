//! The user's Tensile: where it is, and what its sources are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine::{Digest, Key, Task};

/// Parts of the package that no library build reads.
const UNUSED_FOLDERS: [&str; 7] = ["Tests", "Configs", "Perf", "Source", "bin", "cmake", "__pycache__"];

pub(crate) struct Installation {
    /// The folder that holds `Common.py`.
    pub package: PathBuf,
    /// Of the Python sources and the custom kernels.
    pub sources: Digest,
    /// The same files, in rooted form.
    pub files: Vec<String>,
}

impl Installation {
    pub fn read(task: &Task, package: &Path) -> Result<Self> {
        let (mut sources, mut files) = (Key::default(), Vec::new());
        let used = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !UNUSED_FOLDERS.iter().any(|name| entry.file_name() == *name)
        };
        let entries = walkdir::WalkDir::new(package).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(used) {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "py" || extension == "s") {
                let name = path.strip_prefix(package)?.to_string_lossy();
                let rooted = task.engine().roots().rooted(&path)?;
                sources = sources.with(name, task.digest(&rooted)?);
                files.push(rooted);
            }
        }
        Ok(Self { package: package.to_owned(), sources: sources.digest(), files })
    }
}

/// `folder` is Tensile's Python package, or the checkout that holds it.
pub fn find_package(folder: &Path) -> Result<PathBuf> {
    let is_package = |folder: &PathBuf| folder.join("KernelWriterAssembly.py").is_file();
    let package = [folder.join("Tensile"), folder.to_owned()].into_iter().find(is_package).with_context(|| {
            format!("`{}` has no `Tensile/KernelWriterAssembly.py`; set --tensile or TENSILE_DIR to Tensile's source tree", folder.display())
        })?;
    Ok(std::path::absolute(package)?)
}
