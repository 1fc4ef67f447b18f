//! Removes the files that an earlier build wrote for a family, and that the family no longer has.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use engine::{Digest, Engine, Mode, write_if_changed};

const NAME: &str = ".wavekiln-files.json";

/// After a build of only some of the family, nothing is removed. Nor is a file that someone has changed.
pub fn update(engine: &Engine, folder: &Path, is_whole: bool) -> Result<()> {
    let absolute = std::path::absolute(folder)?;
    let own =
        |(path, digest): (PathBuf, Digest)| Some((path.strip_prefix(&absolute).ok()?.to_owned(), digest));
    let mut files: BTreeMap<_, _> = engine.published().into_iter().filter_map(own).collect();
    let listed = std::fs::read(folder.join(NAME)).unwrap_or_default();
    let mut former: BTreeMap<PathBuf, Digest> = serde_json::from_slice(&listed).unwrap_or_default();
    former.retain(|name, _| {
        !files.contains_key(name) && name.components().all(|it| matches!(it, Component::Normal(_)))
    });
    for (name, digest) in former {
        if !is_whole {
            files.insert(name, digest);
        } else if std::fs::read(folder.join(&name)).is_ok_and(|content| Digest::of(content) == digest) {
            fs_err::remove_file(folder.join(name))?;
        }
    }
    write_if_changed(&folder.join(NAME), serde_json::to_vec(&files)?, Mode::Plain)?;
    Ok(())
}
