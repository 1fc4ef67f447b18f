use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tempfile::TempPath;

use crate::{Action, Digest, Error, Result};

/// Immutable content with its digest. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Blob {
    pub(crate) digest: Digest,
    pub(crate) place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Memory(Arc<Vec<u8>>),
    /// In the build's scratch folder, until the last clone is dropped.
    Scratch(Arc<TempPath>),
    Stored(PathBuf),
    /// Only on the server. [`crate::Task::fetch`] makes it readable.
    Remote(Arc<Unfetched>),
}

/// An output of a remote action, which is run again here if the server loses it.
pub(crate) struct Unfetched {
    pub producer: Arc<Action>,
    pub name: String,
    /// The producer's outputs, once it has had to run again.
    pub remade: Arc<Mutex<Option<crate::Outputs>>>,
}

impl std::fmt::Debug for Unfetched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` of {}", self.name, self.producer.label())
    }
}

impl Blob {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { digest: Digest::of(&bytes), place: Place::Memory(Arc::new(bytes)) }
    }

    pub(crate) fn from_scratch_file(path: TempPath) -> Result<Self> {
        let digest = Digest::of_reader(fs_err::File::open(&*path)?)?;
        Ok(Self { digest, place: Place::Scratch(Arc::new(path)) })
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(_))
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn reader(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.place {
            Place::Memory(bytes) => Box::new(io::Cursor::new(bytes.as_slice())),
            Place::Scratch(path) => Box::new(fs_err::File::open(&***path)?),
            Place::Stored(path) => Box::new(fs_err::File::open(path)?),
            Place::Remote(origin) => return Err(Error::Remote(format!("{origin:?} was not fetched"))),
        })
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.digest.size as usize);
        self.reader()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Fills `buffer` from `start` on.
    pub fn read_at(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        if let Some(path) = self.path() {
            return Ok(fs_err::os::unix::fs::FileExt::read_exact_at(
                &fs_err::File::open(path)?,
                buffer,
                start,
            )?);
        }
        let mut reader = self.reader()?;
        io::copy(&mut reader.by_ref().take(start), &mut io::sink())?;
        Ok(reader.read_exact(buffer)?)
    }

    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    /// `None` for a blob in memory.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::Memory(_) | Place::Remote(_) => None,
            Place::Scratch(path) => Some(path),
            Place::Stored(path) => Some(path),
        }
    }
}
