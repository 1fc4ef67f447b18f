//! The temporary folder of a build whose cache cannot be written.

use std::{fs::File, io, os::unix::fs::MetadataExt, path::Path};

use tempfile::TempDir;

const PREFIX: &str = "wavekiln-substitute-cache-";

/// The folder comes first, so that it is removed while still locked.
pub(crate) struct Substitute {
    folder: TempDir,
    _lock: File,
}

impl Substitute {
    /// Also removes those of this user's killed builds.
    pub fn new() -> io::Result<Self> {
        let folder = TempDir::with_prefix(PREFIX)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        let user = lock.metadata()?.uid();
        for entry in fs_err::read_dir(std::env::temp_dir())?.flatten() {
            // A folder is empty until it has been locked.
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user)
                && entry.path().join(crate::store::VERSION).exists()
                && File::open(entry.path()).is_ok_and(|other| other.try_lock().is_ok())
            {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
