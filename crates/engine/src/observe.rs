//! What a step saw of the file system. A cached result is used only while all of that is still true.

use std::{
    collections::{BTreeMap, HashMap},
    io::ErrorKind,
    path::Path,
};

use crate::{
    Digest, Discovered, Result, Roots,
    stamps::{FileTime, Stamps, changed_since},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Seen {
    File(Digest),
    /// A file that was looked for and not read.
    SomeFile,
    Absent,
    /// A folder or a device, of which only the presence mattered.
    Present,
    Listing(Digest),
}

/// By rooted path.
pub(crate) type Observations = BTreeMap<String, Seen>;

#[derive(Clone, Copy)]
pub(crate) struct Observer<'a> {
    pub roots: &'a Roots,
    pub stamps: &'a Stamps,
}

impl Observer<'_> {
    pub fn look(self, path: &Path, content_matters: bool) -> Result<Seen> {
        Ok(match metadata(path)? {
            None => Seen::Absent,
            Some(metadata) if metadata.is_file() && !content_matters => Seen::SomeFile,
            Some(metadata) if metadata.is_file() => Seen::File(self.stamps.digest(path, &metadata)?),
            Some(_) => Seen::Present,
        })
    }

    /// The observations that no longer hold, each with what is there now.
    pub fn changes(self, observations: &Observations) -> impl Iterator<Item = (&str, Seen, Option<Seen>)> {
        observations.iter().filter_map(move |(rooted, &before)| {
            let now = self.roots.real(rooted).and_then(|path| match before {
                Seen::Listing(_) => list(&path).ok(),
                _ => self.look(&path, matches!(before, Seen::File(_))).ok(),
            });
            (now != Some(before)).then_some((rooted.as_str(), before, now))
        })
    }

    /// Observes what a command used. `None` if some of it changed after `start`, so that the command's view is unknown.
    pub fn record(self, discovered: &Discovered, start: FileTime) -> Result<Option<Observations>> {
        let mut observations = Observations::new();
        let mut folders = HashMap::new();
        let read = discovered.read.iter().map(|path| (path, true));
        for (rooted, was_read) in read.chain(discovered.probed.iter().map(|path| (path, false))) {
            // One missing folder stands for all the look-ups below it.
            if let Some(folder) = self.missing_folder(rooted, &mut folders)?.filter(|_| !was_read) {
                observations.insert(folder.to_owned(), Seen::Absent);
                continue;
            }
            let Some(path) = self.roots.real(rooted).filter(|_| !observations.contains_key(rooted)) else {
                continue;
            };
            let seen = self.look(&path, was_read)?;
            let disturbed = match metadata(&path)? {
                Some(now) => now.is_file() && changed_since(&now, start),
                None => was_read || seen != Seen::Absent,
            };
            if disturbed {
                return Ok(None);
            }
            observations.insert(rooted.clone(), seen);
        }
        for rooted in &discovered.listed {
            if let Some(path) = self.roots.real(rooted) {
                observations.insert(rooted.clone(), list(&path)?);
            }
        }
        Ok(Some(observations))
    }

    fn missing_folder<'p>(
        self,
        rooted: &'p str,
        exists: &mut HashMap<&'p str, bool>,
    ) -> Result<Option<&'p str>> {
        for (end, _) in rooted.match_indices('/').filter(|&(end, _)| end > 0) {
            let folder = &rooted[..end];
            if !exists.contains_key(folder) {
                let found = self.roots.real(folder).map(|path| metadata(&path)).transpose()?;
                exists.insert(folder, !matches!(found, Some(None)));
            }
            if !exists[folder] {
                return Ok(Some(folder));
            }
        }
        Ok(None)
    }
}

fn metadata(path: &Path) -> Result<Option<std::fs::Metadata>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    match fs_err::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error)
            if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied | InvalidFilename) =>
        {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn list(folder: &Path) -> Result<Seen> {
    if metadata(folder)?.is_none() {
        return Ok(Seen::Absent);
    }
    let names = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into_encoded_bytes()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(Seen::Listing(Digest::of(names.join(&b'/'))))
}
