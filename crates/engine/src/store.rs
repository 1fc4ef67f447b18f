//! The cache folder, shared by any number of processes.
//!
//! | folder     | holds                                                                         |
//! |------------|-------------------------------------------------------------------------------|
//! | `blobs`    | content, by digest                                                            |
//! | `results`  | for a key, the outputs that went with each set of observations seen before    |
//! | `history`  | for a label, the key and the cost of its last run                             |
//! | `stamps`   | the digests of files that have not changed                                    |
//! | `builds`   | for a folder, the record of the last build that ran in it                     |
//! | `claims`   | a lock for each key that some build is working on                             |
//! | `scratch`  | a locked folder for each running build                                        |
//!
//! Every file appears by a rename and is checked when read, so a kill or a damaged file costs only a miss. Readers
//! and writers hold `gate` shared; pruning holds it alone.

use std::{
    collections::BTreeMap,
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use fs_err::{File, os::unix::fs::OpenOptionsExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::{NamedTempFile, TempDir};

use crate::{Blob, Cost, Digest, Error, Key, Result, blob::Place, stamps::Stamps, substitute::Substitute};

/// Raised whenever the layout or the meaning of a key changes.
pub(crate) const VERSION: &str = "v2";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CachedResult {
    /// Blobs that each hold [`crate::observe::Observations`].
    pub observed: Vec<Digest>,
    pub files: BTreeMap<String, Digest>,
    pub log: String,
}

impl CachedResult {
    pub fn in_front_of(self, mut results: Vec<Self>) -> Vec<Self> {
        /// Enough to switch between a few branches.
        const KEPT: usize = 8;
        results.retain(|old| old.observed != self.observed);
        results.insert(0, self);
        results.truncate(KEPT);
        results
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.observed.iter().chain(self.files.values()).copied()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LastRun {
    pub key: Key,
    pub observed: Vec<Digest>,
    pub cost: Option<Cost>,
}

pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) stamps: Stamps,
    pub(crate) opened: SystemTime,
    /// A locked folder, which also tells a pruner to spare what this build uses. The folder comes first, so that it is
    /// removed while still locked.
    scratch: OnceLock<(TempDir, File)>,
    /// Keeps pruners out until there is such a folder. Making and removing one would be a fifth of a launcher's hit.
    early_hold: Mutex<Option<File>>,
    /// Bytes written that the `size` file does not count yet.
    unrecorded: AtomicU64,
    /// For a store that stands in for one that cannot be written: that one's root, which is still read.
    pub(crate) stands_in_for: Option<(PathBuf, Substitute)>,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_for(folder, false)
    }

    /// A brief user that only reads makes no folder of its own, and keeps pruners waiting until it ends.
    fn open_for(folder: &Path, is_brief: bool) -> Result<Self> {
        let open = || {
            let store = Self::try_open(folder)?;
            if !is_brief {
                store.scratch()?;
            }
            Ok(store)
        };
        open().map_err(|cause: Error| Error::UnusableCache { folder: folder.to_owned(), cause: cause.into() })
    }

    /// For a build. If `folder` cannot be written, what the build adds is kept only until it ends.
    pub(crate) fn open_or_substitute(folder: &Path, is_brief: bool) -> Result<Self> {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        match Self::open_for(folder, is_brief) {
            Err(Error::UnusableCache { cause, .. }) if matches!(&*cause, Error::Io(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem)) =>
            {
                let substitute = Substitute::new()?;
                let mut store = Self::open(substitute.path())?;
                store.stands_in_for = Some((std::path::absolute(folder)?.join(VERSION), substitute));
                Ok(store)
            }
            other => other,
        }
    }

    fn try_open(folder: &Path) -> Result<Self> {
        let root = std::path::absolute(folder)?.join(VERSION);
        if !root.join("scratch").exists() {
            for part in ["blobs", "results", "history", "stamps", "claims", "builds", "scratch"] {
                fs_err::create_dir_all(root.join(part))?;
            }
        }
        let early_hold = Mutex::new(Some(gate(&root, std::fs::File::lock_shared)?));
        let stamps = Stamps::new(root.join("stamps"));
        Ok(Self {
            root,
            stamps,
            opened: SystemTime::now(),
            scratch: OnceLock::new(),
            early_hold,
            unrecorded: AtomicU64::new(0),
            stands_in_for: None,
        })
    }

    pub(crate) fn scratch(&self) -> io::Result<&Path> {
        if let Some((folder, _)) = self.scratch.get() {
            return Ok(folder.path());
        }
        let mut hold = crate::lock(&self.early_hold);
        if hold.is_some() {
            let started = self.opened.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            let folder = TempDir::with_prefix_in(format!("{started}-"), self.root.join("scratch"))?;
            let lock = File::open(folder.path())?;
            lock.file().lock()?;
            self.scratch.get_or_init(|| (folder, lock));
            *hold = None;
        }
        Ok(self.scratch.wait().0.path())
    }

    /// While this is held, nothing is pruned.
    pub(crate) fn hold(&self) -> Result<File> {
        gate(&self.root, std::fs::File::lock_shared)
    }

    pub(crate) fn hold_alone(&self) -> Result<File> {
        self.scratch()?;
        gate(&self.root, std::fs::File::lock)
    }

    pub(crate) fn path(&self, part: &str, digest: Digest) -> PathBuf {
        entry_path(&self.root, part, digest)
    }

    fn readable_paths(&self, part: &str, digest: Digest) -> impl Iterator<Item = PathBuf> {
        let roots = [&self.root].into_iter().chain(self.stands_in_for.iter().map(|(root, _)| root));
        roots.map(move |root| entry_path(root, part, digest))
    }

    /// `None` if the blob is missing or damaged.
    pub(crate) fn blob(&self, digest: Digest) -> Option<Blob> {
        self.readable_paths("blobs", digest).find_map(|path| {
            let found = self.stamps.digest(&path, &std::fs::metadata(&path).ok()?).ok()?;
            (found == digest).then_some(Blob { digest, place: Place::Stored(path) })
        })
    }

    pub(crate) fn add_blob(&self, blob: &Blob) -> Result<Blob> {
        if let Some(stored) = self.blob(blob.digest).or_else(|| blob.is_remote().then(|| blob.clone())) {
            return Ok(stored);
        }
        let path = self.path("blobs", blob.digest);
        let file = match blob.path() {
            Some(source) => {
                tempfile::Builder::new().make_in(self.scratch()?, |link| fs_err::hard_link(source, link)).ok()
            }
            None => None,
        };
        let temporary = match file {
            Some(link) => link.into_temp_path(),
            None => self.write_temporary(&mut blob.reader()?)?,
        };
        self.install(temporary, &path, blob.digest.size)?;
        Ok(Blob { digest: blob.digest, place: Place::Stored(path) })
    }

    /// The newest first.
    pub(crate) fn results(&self, key: Digest) -> Vec<CachedResult> {
        self.readable_paths("results", key).find_map(|path| read_checked(&path)).unwrap_or_default()
    }

    pub(crate) fn add_result(&self, key: Digest, result: CachedResult) -> Result<()> {
        self.write_checked(&self.path("results", key), &result.in_front_of(self.results(key)))
    }

    /// Pruning keeps what was used last.
    pub(crate) fn mark_used(&self, key: Digest) {
        let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
        let _ = rustix::fs::utimensat(
            rustix::fs::CWD,
            self.path("results", key),
            &times,
            rustix::fs::AtFlags::empty(),
        );
    }

    pub(crate) fn last_run(&self, label: &str) -> Option<LastRun> {
        read_checked(&self.path("history", Digest::of(label)))
    }

    pub(crate) fn set_last_run(&self, label: &str, run: &LastRun) -> Result<()> {
        self.write_checked(&self.path("history", Digest::of(label)), run)
    }

    /// `None` while another thread or process is working on `key`.
    pub(crate) fn try_claim(&self, key: Digest) -> Result<Option<Claim>> {
        use std::os::unix::fs::MetadataExt;
        // Whoever has the claim may prune before it ends, and must not wait for this build.
        self.scratch()?;
        let path = self.root.join("claims").join(key.hex());
        let file = open_shared_file(&path)?;
        match file.file().try_lock() {
            // The previous holder removes the file, and a lock on a removed file excludes nobody.
            Ok(()) if file.metadata()?.nlink() > 0 => Ok(Some(Claim { path, _file: file })),
            Ok(()) | Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            Err(std::fs::TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Applies `update` to the running total of the cache's size, and returns the new total.
    pub(crate) fn update_size(&self, update: impl FnOnce(u64) -> u64) -> Result<u64> {
        let mut file = open_shared_file(&self.root.join("size"))?;
        file.file().lock()?;
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let recorded: u64 = String::from_utf8_lossy(&text).trim().parse().unwrap_or(0);
        let size = update(recorded.saturating_add(self.unrecorded.swap(0, Relaxed)));
        file.rewind()?;
        write!(file, "{size:20}")?;
        Ok(size)
    }

    pub(crate) fn has_grown(&self) -> bool {
        self.unrecorded.load(Relaxed) > 0
    }

    /// For a small file that is replaced often, and does not count towards the size.
    pub(crate) fn replace(&self, path: &Path, mut content: &[u8]) -> Result<()> {
        Ok(fs_err::rename(self.write_temporary(&mut content)?.keep().map_err(io::Error::from)?, path)?)
    }

    fn write_checked(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(value).map_err(io::Error::from)?;
        let checksum = Digest::of(&json).hex();
        let temporary = self.write_temporary(&mut checksum.as_bytes().chain(json.as_slice()))?;
        self.install(temporary, path, json.len() as u64)
    }

    fn write_temporary(&self, content: &mut impl Read) -> Result<tempfile::TempPath> {
        let mut file = scratch_file(self.scratch()?)?;
        io::copy(content, &mut file)?;
        Ok(file.into_temp_path())
    }

    fn install(&self, temporary: tempfile::TempPath, path: &Path, size: u64) -> Result<()> {
        if let Err(first) = temporary.persist(path) {
            fs_err::create_dir_all(path.parent().unwrap_or(path))?;
            fs_err::rename(&first.path, path)?;
        }
        // A killed build loses only the count of its last few files.
        if self.unrecorded.fetch_add(size_on_disk(size), Relaxed) > 64 << 20 {
            self.update_size(|size| size)?;
        }
        Ok(())
    }
}

fn entry_path(root: &Path, part: &str, digest: Digest) -> PathBuf {
    let hex = digest.hex();
    root.join(part).join(&hex[..2]).join(hex)
}

pub(crate) fn scratch_file(scratch: &Path) -> io::Result<NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;
    // The user's umask decides who else may read the cache.
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(scratch)
}

pub(crate) fn size_on_disk(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

pub(crate) fn read_checked<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (checksum, json) = bytes.split_at_checked(64)?;
    (Digest::of(json).hex().as_bytes() == checksum).then(|| serde_json::from_slice(json).ok())?
}

pub(crate) fn open_shared_file(path: &Path) -> io::Result<File> {
    fs_err::OpenOptions::new().read(true).write(true).create(true).mode(0o666).open(path)
}

fn gate(root: &Path, take: fn(&std::fs::File) -> io::Result<()>) -> Result<File> {
    let file = open_shared_file(&root.join("gate"))?;
    take(file.file())?;
    Ok(file)
}

/// The right to work on one key. The kernel releases it if the process dies.
pub(crate) struct Claim {
    path: PathBuf,
    _file: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
