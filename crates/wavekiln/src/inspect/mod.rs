//! The commands that read what a build holds.

pub mod diff;
pub mod list;
pub mod verify;

use std::path::Path;

use amdgpu::Found;
use anyhow::{Result, ensure};
use engine::{Blob, Task};

/// A comparison or a check of nothing would succeed, and mislead.
fn scan(path: &Path) -> Result<Vec<Found>> {
    let found = amdgpu::scan(path)?;
    ensure!(!found.is_empty(), "`{}` holds no AMD GPU code", path.display());
    Ok(found)
}

/// The code objects in a host object that a build has just made.
pub fn scan_object(task: &Task, object: &Blob) -> Result<Vec<Found>> {
    let file = task.spill(object)?;
    Ok(file.path().map(amdgpu::scan).transpose()?.unwrap_or_default())
}

fn place(found: &Found) -> String {
    let member = found.member.as_ref().map_or(String::new(), |member| format!("({member})"));
    format!("{}{member}", found.file.display())
}

/// CK's mangled names run to thousands of letters. The hash tells those that start alike apart.
pub fn shorten(name: &str) -> String {
    match name.char_indices().nth(60).and(name.char_indices().nth(48)) {
        Some((end, _)) => format!("{}...{}", &name[..end], &engine::Digest::of(name).hex()[..8]),
        None => name.to_owned(),
    }
}
