//! Reads the catalogs of a finished library, whoever built it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rmpv::Value;

use crate::value::{self, field, field_mut, list_mut, take};
use crate::yaml;

pub(super) struct Library {
    pub folder: PathBuf,
    pub files: BTreeSet<String>,
}

pub(super) struct Contents {
    /// By index.
    pub solutions: BTreeMap<i64, Value>,
    pub tree: Value,
    pub version: Option<Value>,
}

impl Library {
    /// `folder` is the library, or the output folder that holds it. It may have no catalogs.
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = Some(folder.join("library")).filter(|inner| inner.is_dir()).unwrap_or(folder.to_owned());
        let mut files = BTreeSet::new();
        if folder.is_dir() {
            for entry in fs_err::read_dir(&folder)? {
                files.extend(entry?.file_name().into_string().ok());
            }
        }
        Ok(Self { folder, files })
    }

    pub fn catalogs(&self) -> impl Iterator<Item = &str> {
        let is_catalog = |name: &&str| {
            name.starts_with("TensileLibrary") && (name.ends_with(".dat") || name.ends_with(".yaml"))
        };
        self.files.iter().map(String::as_str).filter(is_catalog)
    }

    pub fn read(&self, name: &str) -> Result<Contents> {
        let path = self.folder.join(name);
        read(&fs_err::read(&path)?, name)
            .with_context(|| format!("`{}` is not a whole catalog; build it again", path.display()))
    }
}

fn read(bytes: &[u8], name: &str) -> Result<Contents> {
    let mut document =
        if name.ends_with(".yaml") { yaml::read(bytes)? } else { value::decode(&mut &bytes[..])? };
    let mut solutions = BTreeMap::new();
    for record in list_mut(&mut document, "solutions")?.drain(..) {
        let index = field(&record, "index").and_then(Value::as_i64).context("a solution has no index")?;
        anyhow::ensure!(solutions.insert(index, record).is_none(), "two solutions have the index {index}");
    }
    let tree = take(field_mut(&mut document, "library").context("it has no `library`")?);
    Ok(Contents { solutions, tree, version: field(&document, "version").cloned() })
}
