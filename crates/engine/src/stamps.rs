//! Avoids hashing a file twice.
//!
//! A stamp is a file's identity, size and both of its times. No program can set the change time, so an equal stamp
//! means equal content, provided that the file had already settled when it was hashed. Each known stamp is a symbolic
//! link whose target is the hash: one system call to read, atomic to write, and no table to load.

use std::{
    collections::HashMap,
    fs::Metadata,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use crate::{Digest, Result, lock};

/// Seconds and nanoseconds, by a file system's clock.
pub(crate) type FileTime = (i64, i64);

pub(crate) fn change_time(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// Whether the file may have changed at or after `moment`. Some file systems keep whole seconds only.
pub(crate) fn changed_since(metadata: &Metadata, moment: FileTime) -> bool {
    match change_time(metadata) {
        (seconds, 0) => seconds + 2 > moment.0,
        changed => changed >= moment,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(pub [i64; 7]);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let [device, inode, size] = [file.dev(), file.ino(), file.size()].map(|number| number as i64);
        Self([device, inode, size, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()])
    }

    fn file_name(self) -> String {
        hex::encode(&Digest::of(self.0.map(i64::to_le_bytes).as_flattened()).hash[..16])
    }
}

pub(crate) struct Stamps {
    folder: PathBuf,
    known: Mutex<HashMap<Stamp, Digest>>,
}

impl Stamps {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    pub fn digest(&self, path: &Path, metadata: &Metadata) -> Result<Digest> {
        let stamp = Stamp::of(metadata);
        if let Some(digest) = lock(&self.known).get(&stamp) {
            return Ok(*digest);
        }
        let link = self.folder.join(stamp.file_name());
        let digest = match read_link(&link) {
            Some(hash) => Digest { hash, size: metadata.len() },
            None => {
                let settled = is_settled(metadata);
                let file = fs_err::File::open(path)?;
                let digest = Digest::of_reader(&file)?;
                if !settled || Stamp::of(&file.metadata()?) != stamp {
                    return Ok(digest);
                }
                // Only an optimisation, and another process may be doing the same.
                let _ = symlink(BASE64.encode(digest.hash), link);
                digest
            }
        };
        lock(&self.known).insert(stamp, digest);
        Ok(digest)
    }
}

fn read_link(link: &Path) -> Option<[u8; 32]> {
    BASE64.decode(std::fs::read_link(link).ok()?.to_str()?).ok()?.try_into().ok()
}

/// It last changed longer ago than a tick of the kernel's file clock, within which a second write would keep the stamp.
pub(crate) fn is_settled(metadata: &Metadata) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let then = now.saturating_sub(std::time::Duration::from_millis(100));
    !changed_since(metadata, (then.as_secs() as i64, then.subsec_nanos().into()))
}
