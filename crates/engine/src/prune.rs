//! Keeps the store within its size limit, dropping the results that were used longest ago.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    Result, Store,
    store::{CachedResult, read_checked, size_on_disk},
};

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Usage {
    pub results: usize,
    pub files: usize,
    pub bytes: u64,
}

struct Entry {
    path: PathBuf,
    bytes: u64,
    modified: SystemTime,
}

impl Store {
    pub fn usage(&self) -> Result<Usage> {
        let (results, blobs, history) =
            (self.entries("results")?, self.entries("blobs")?, self.entries("history")?);
        let bytes = results.iter().chain(&blobs).chain(&history).map(|entry| entry.bytes).sum();
        Ok(Usage { results: results.len(), files: blobs.len(), bytes })
    }

    /// Shrinks the store to `limit` bytes, except for what another running build has used, and returns what is left.
    pub fn prune(&self, limit: u64) -> Result<Usage> {
        let _gate = self.hold_alone()?;
        let in_use_since = self.sweep_scratch()?;
        let in_use = |entry: &Entry| in_use_since.is_some_and(|since| entry.modified >= since);
        let blobs = self.entries("blobs")?;
        let sizes: HashMap<_, _> = blobs.iter().map(|blob| (&blob.path, blob.bytes)).collect();

        let (results, history) = (self.entries("results")?, self.entries("history")?);
        let mut newest_first: Vec<_> = results
            .iter()
            .map(|entry| (entry, true))
            .chain(history.iter().map(|entry| (entry, false)))
            .collect();
        newest_first.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.modified));

        let (mut total, mut kept, mut oldest_kept) = (0, HashSet::new(), SystemTime::now());
        for (entry, is_result) in newest_first {
            let mut needed = if is_result { self.blobs_of(&entry.path) } else { HashSet::new() };
            needed.retain(|path| !kept.contains(path));
            total += entry.bytes + needed.iter().filter_map(|path| sizes.get(path)).sum::<u64>();
            if total <= limit || in_use(entry) {
                kept.extend(needed);
                oldest_kept = entry.modified;
            } else {
                fs_err::remove_file(&entry.path)?;
            }
        }
        for blob in blobs.iter().filter(|blob| !kept.contains(&blob.path) && !in_use(blob)) {
            fs_err::remove_file(&blob.path)?;
        }
        for part in ["stamps", "builds"] {
            for old in files_in(&self.root.join(part))?.iter().filter(|file| file.modified < oldest_kept) {
                fs_err::remove_file(&old.path)?;
            }
        }
        let usage = self.usage()?;
        self.update_size(|_| usage.bytes)?;
        Ok(usage)
    }

    /// The housekeeping after a build. It costs nothing when the build added nothing.
    pub(crate) fn tidy(&self, limit: u64) -> Result<()> {
        if !self.has_grown() {
            return Ok(());
        }
        if self.update_size(|size| size)? > limit {
            // With some room to spare, so that the next build need not prune again.
            self.prune(limit / 10 * 8)?;
        } else {
            let _gate = self.hold_alone()?;
            self.sweep_scratch()?;
        }
        Ok(())
    }

    /// Removes what killed builds left, and returns when the oldest other running build began.
    fn sweep_scratch(&self) -> Result<Option<SystemTime>> {
        let mut starts = Vec::new();
        for entry in fs_err::read_dir(self.root.join("scratch"))? {
            let path = entry?.path();
            let started = path.file_name().and_then(|name| name.to_str()?.split_once('-')?.0.parse().ok());
            let (Some(milliseconds), Ok(folder)) = (started, std::fs::File::open(&path)) else { continue };
            if folder.try_lock().is_ok() {
                let _ = std::fs::remove_dir_all(&path);
            } else if path != self.scratch()? {
                // File times lag behind the clock by a tick, or by up to two seconds on some file systems.
                starts.push(
                    UNIX_EPOCH + Duration::from_millis(milliseconds).saturating_sub(Duration::from_secs(2)),
                );
            }
        }
        Ok(starts.into_iter().min())
    }

    fn blobs_of(&self, results: &Path) -> HashSet<PathBuf> {
        let results: Vec<CachedResult> = read_checked(results).unwrap_or_default();
        results.iter().flat_map(CachedResult::blobs).map(|digest| self.path("blobs", digest)).collect()
    }

    fn entries(&self, part: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for folder in fs_err::read_dir(self.root.join(part))? {
            let folder = folder?.path();
            if folder.is_dir() {
                entries.extend(files_in(&folder)?);
            }
        }
        Ok(entries)
    }
}

/// Only files named by a hash, which is all that the store writes.
fn files_in(folder: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if let (true, Ok(metadata)) =
            (name.len() >= 32 && name.iter().all(u8::is_ascii_hexdigit), entry.metadata())
        {
            entries.push(Entry {
                path: entry.path(),
                bytes: size_on_disk(metadata.len()),
                modified: metadata.modified()?,
            });
        }
    }
    Ok(entries)
}
