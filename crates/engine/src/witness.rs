//! A shortcut to knowing that some observations still hold, which is most of the time of a cache hit.
//!
//! A witness lists, folder by folder, the stamp that each observed file had when the observations were last found to
//! hold. Checking it takes one `stat` for each file, relative to its open folder, and no parsing or hashing. Names that
//! were absent need no look at all while their folder's own stamp is the same.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::{
    fd::OwnedFd,
    fs::{AtFlags, Mode, OFlags, Stat},
};

use crate::{
    Digest, Key, Roots, Store,
    observe::{Observations, Observer, Seen, list},
    stamps::{Stamp, is_settled},
};

/// Each entry is one of these letters, a fingerprint of eight bytes, and a name that ends in a zero byte.
const FOLDER: u8 = b'd';
const UNCHANGED: u8 = b'f';
const ABSENT: u8 = b'a';
const END: u8 = b'e';

pub(crate) fn place(store: &Store, roots: &Roots, sets: &[Digest]) -> PathBuf {
    let key = Key::new("witness").with_all("a set", sets);
    let key = roots.links().fold(key, |key, (link, folder)| key.with(link, folder.display()));
    store.root.join("stamps").join(key.digest().hex())
}

/// `None` if something is too fresh for its stamp to be trusted, or no longer holds.
pub(crate) fn take(observer: Observer, sets: &[Observations]) -> Option<Vec<u8>> {
    let mut folders = BTreeMap::<PathBuf, BTreeMap<PathBuf, Seen>>::new();
    for (rooted, &seen) in sets.iter().flatten() {
        let path = observer.roots.real(rooted)?;
        let folder =
            path.ancestors().skip(1).find(|folder| folders.contains_key(*folder) || folder.is_dir())?;
        let known =
            folders.entry(folder.to_owned()).or_default().entry(path.strip_prefix(folder).ok()?.into());
        let known = known.or_insert(seen);
        if matches!(seen, Seen::File(_) | Seen::Listing(_)) {
            *known = seen;
        }
    }
    let mut witness = Vec::new();
    let mut add = |letter: u8, stamp: Option<Stamp>, name: &Path| {
        witness.push(letter);
        witness.extend(stamp.map_or(0, fingerprint).to_le_bytes());
        witness.extend(name.as_os_str().as_bytes().iter().chain(&[0]));
    };
    for (folder, entries) in folders {
        let is_plain = |name: &Path| name.components().count() == 1 && !folder.join(name).is_symlink();
        let stands_for_absent = entries.iter().all(|(name, &seen)| seen != Seen::Absent || is_plain(name));
        let metadata = std::fs::metadata(&folder).ok()?;
        add(FOLDER, (stands_for_absent && is_settled(&metadata)).then(|| Stamp::of(&metadata)), &folder);
        for (name, seen) in entries {
            let path = folder.join(&name);
            let metadata = std::fs::metadata(&path).ok();
            let now = match seen {
                Seen::Listing(_) => list(&path),
                _ => observer.look(&path, matches!(seen, Seen::File(_))),
            };
            if now.ok()? != seen || !metadata.as_ref().is_none_or(is_settled) {
                return None;
            }
            add(
                if seen == Seen::Absent { ABSENT } else { UNCHANGED },
                metadata.as_ref().map(Stamp::of),
                &name,
            );
        }
    }
    add(END, None, Path::new(""));
    Some(witness)
}

pub(crate) fn still_true(place: &Path) -> bool {
    std::fs::read(place).is_ok_and(|witness| check(&witness).is_some())
}

fn check(mut rest: &[u8]) -> Option<()> {
    let mut folder: Option<(OwnedFd, bool)> = None;
    loop {
        let (&letter, (expected, tail)) = (rest.first()?, rest.get(1..)?.split_first_chunk()?);
        let name = std::ffi::CStr::from_bytes_until_nul(tail).ok()?;
        rest = &tail[name.count_bytes() + 1..];
        let is_expected = |stat: Stat| fingerprint(stamp(&stat)) == u64::from_le_bytes(*expected);
        let look = |folder: &OwnedFd| rustix::fs::statat(folder, name, AtFlags::empty());
        match (letter, &folder) {
            (END, _) => return Some(()),
            (FOLDER, _) => {
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
                let opened =
                    rustix::fs::open(OsStr::from_bytes(name.to_bytes()), flags, Mode::empty()).ok()?;
                let is_unchanged = rustix::fs::fstat(&opened).is_ok_and(is_expected);
                folder = Some((opened, is_unchanged));
            }
            (UNCHANGED, Some((folder, _))) if look(folder).is_ok_and(is_expected) => {}
            (ABSENT, Some((folder, is_unchanged))) if *is_unchanged || look(folder).is_err() => {}
            _ => return None,
        }
    }
}

// The fields' types differ between architectures.
#[allow(clippy::unnecessary_cast)]
fn stamp(stat: &Stat) -> Stamp {
    let (modified, changed) = (stat.st_mtime_nsec as i64, stat.st_ctime_nsec as i64);
    let (device, inode, size) = (stat.st_dev as i64, stat.st_ino as i64, stat.st_size as i64);
    Stamp([device, inode, size, stat.st_mtime as i64, modified, stat.st_ctime as i64, changed])
}

/// Every step is a bijection, so a change to any one field changes the result.
fn fingerprint(stamp: Stamp) -> u64 {
    stamp
        .0
        .iter()
        .fold(1, |hash, &field| (hash ^ field as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}
