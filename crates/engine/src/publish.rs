//! Puts results where the user asked for them: whole or not at all, and untouched when they are already right.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use crate::{Blob, Digest, Engine, Result, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Executable,
}

impl Engine {
    /// Returns whether the file had to be written.
    pub fn publish(&self, blob: &Blob, path: &Path, mode: Mode) -> Result<bool> {
        let current = std::fs::metadata(path).is_ok_and(|metadata| {
            metadata.is_file()
                && metadata.len() == blob.digest.size
                && (mode == Mode::Plain || metadata.permissions().mode() & 0o100 != 0)
                && self.store.stamps.digest(path, &metadata).is_ok_and(|digest| digest == blob.digest)
        });
        if !current {
            replace(blob, path, mode)?;
        }
        lock(&self.published).insert(std::path::absolute(path)?, blob.digest);
        Ok(!current)
    }

    /// The files that this build has put in place or found right, by absolute path.
    pub fn published(&self) -> BTreeMap<PathBuf, Digest> {
        lock(&self.published).clone()
    }
}

/// [`Engine::publish`] for small generated files, with no cache at hand.
pub fn write_if_changed(path: &Path, content: impl AsRef<[u8]>, mode: Mode) -> Result<bool> {
    let content = content.as_ref();
    let current = std::fs::read(path).is_ok_and(|old| old == content);
    if !current {
        replace(&Blob::new(content), path, mode)?;
    }
    Ok(!current)
}

/// A locked file beside `path`. Its name follows from that path, so the next build removes what a killed one left.
fn draft(folder: &Path, path: &Path, mode: Mode) -> io::Result<NamedTempFile> {
    let name = Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes()).hex();
    let place = folder.join(format!(".wavekiln-{}", &name[..16]));
    let permissions = if mode == Mode::Executable { 0o777 } else { 0o666 };
    loop {
        let (file, is_new) = match File::options().write(true).create_new(true).mode(permissions).open(&place)
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                match File::options().write(true).open(&place) {
                    Err(error) if error.kind() == ErrorKind::NotFound && !place.is_symlink() => continue,
                    other => (other?, false),
                }
            }
            other => (other?, true),
        };
        file.lock()?;
        // Whoever held the lock has renamed or removed the file, unless it was killed.
        let inode = file.metadata()?.ino();
        match std::fs::metadata(&place).is_ok_and(|now| now.ino() == inode) {
            true if is_new => return Ok(NamedTempFile::from_parts(file, TempPath::try_from_path(place)?)),
            true => std::fs::remove_file(&place)?,
            false => {}
        }
    }
}

fn replace(blob: &Blob, path: &Path, mode: Mode) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let write = || -> Result<()> {
        let mut file = draft(folder, path, mode)?;
        let size = match blob.path() {
            // Between two files, the kernel copies or shares the blocks itself.
            Some(source) => io::copy(&mut fs_err::File::open(source)?.into_file(), file.as_file_mut())?,
            None => io::copy(&mut blob.reader()?, file.as_file_mut())?,
        };
        let Digest { size: expected, .. } = blob.digest;
        if size != expected {
            return Err(crate::Error::Damaged(blob.path().unwrap_or(path).to_owned()));
        }
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    };
    write().map_err(|error| match error {
        crate::Error::Io(error) => {
            io::Error::new(error.kind(), format!("cannot write `{}`: {error}", path.display())).into()
        }
        other => other,
    })
}
