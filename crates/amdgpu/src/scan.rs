//! Finds the code objects in files and folders.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::archive::{MAGIC, THIN_MAGIC};
use object::read::archive::ArchiveFile;
use serde::Serialize;

use crate::elf::{Elf, FAT_BINARY_SECTION};
use crate::{CodeObject, Error, Result, Target, bundle};

const BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Found {
    pub file: PathBuf,
    /// The member's name, when `file` is an archive.
    pub member: Option<String>,
    pub object: CodeObject,
}

/// Every code object in a code object file, bundle, host object, archive, shared library, program or folder.
///
/// A folder is searched recursively in order of name. Its unrelated files are passed over, and a file with
/// several links to it is read once. A host object or library without GPU code gives an empty list.
pub fn scan(path: &Path) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    if fs_err::metadata(path)?.is_dir() {
        scan_tree(path, &mut HashSet::new(), &mut found)?;
    } else {
        let objects = scan_file(path)?;
        found = objects.ok_or_else(|| in_file(path, None, Error::UnrelatedFile))?;
    }
    Ok(found)
}

fn scan_tree(path: &Path, visited: &mut HashSet<PathBuf>, found: &mut Vec<Found>) -> Result<()> {
    let is_broken_link = path.is_symlink() && !path.exists();
    if is_broken_link || !visited.insert(fs_err::canonicalize(path)?) {
        return Ok(());
    }
    if !path.is_dir() {
        found.extend(scan_file(path)?.unwrap_or_default());
        return Ok(());
    }
    let mut children =
        fs_err::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| scan_tree(child, visited, found))
}

/// `None` for an unrelated file.
fn scan_file(path: &Path) -> Result<Option<Vec<Found>>> {
    let Some(file) = MappedFile::open(path)? else { return Ok(None) };
    if file.0.starts_with(&MAGIC) || file.0.starts_with(&THIN_MAGIC) {
        return scan_archive(path, &file).map(Some);
    }
    let objects = file.code_objects(&file.0).map_err(|error| in_file(path, None, error))?;
    Ok(objects.map(|objects| locate(path, None, objects).collect()))
}

fn scan_archive(path: &Path, file: &MappedFile) -> Result<Vec<Found>> {
    let damaged = |error| in_file(path, None, Error::damaged("archive", error));
    let mut found = Vec::new();
    for member in ArchiveFile::parse(&*file.0).map_err(damaged)?.members() {
        let member = member.map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name());
        let objects = if member.is_thin() {
            scan_thin_member(&path.with_file_name("").join(&*name))
        } else {
            file.code_objects(member.data(&*file.0).map_err(damaged)?)
        };
        let objects = objects.map_err(|error| in_file(path, Some(&name), error))?;
        found.extend(locate(path, Some(&name), objects.unwrap_or_default()));
    }
    Ok(found)
}

fn scan_thin_member(path: &Path) -> Result<Option<Vec<CodeObject>>> {
    MappedFile::open(path)?.map_or(Ok(None), |file| file.code_objects(&file.0))
}

fn locate(file: &Path, member: Option<&str>, objects: Vec<CodeObject>) -> impl Iterator<Item = Found> {
    objects.into_iter().map(move |object| Found { file: file.into(), member: member.map(Into::into), object })
}

fn in_file(file: &Path, member: Option<&str>, cause: Error) -> Error {
    Error::InFile { file: file.into(), member: member.map(Into::into), cause: Box::new(cause) }
}

struct MappedFile(Mmap);

impl MappedFile {
    /// `None` for a pipe or a device, which could block.
    fn open(path: &Path) -> Result<Option<Self>> {
        if !fs_err::metadata(path)?.is_file() {
            return Ok(None);
        }
        let file = fs_err::File::open(path)?;
        // SAFETY: the map is only read. As with a linker's inputs, the file must not be rewritten meanwhile.
        let map = unsafe { Mmap::map(file.file()) };
        Ok(Some(Self(map.map_err(|error| in_file(path, None, error.into()))?)))
    }

    /// The code objects in `bytes`, which are all or part of this file. `None` if they are unrelated.
    fn code_objects(&self, bytes: &[u8]) -> Result<Option<Vec<CodeObject>>> {
        let mut objects = Vec::new();
        if bundle::is_bundle(bytes) {
            self.unbundle(bytes, &mut objects)?;
        } else if Elf::has_magic(bytes) {
            let elf = Elf::parse(bytes)?;
            if elf.is_amdgpu() {
                objects.push(CodeObject::parse(bytes)?);
            }
            for section in elf.sections.iter() {
                if elf.name(section)? == FAT_BINARY_SECTION && !elf.contents(section)?.is_empty() {
                    self.unbundle(elf.contents(section)?, &mut objects)?;
                }
            }
            self.release_pages();
        } else {
            return Ok(None);
        }
        Ok(Some(objects))
    }

    fn unbundle(&self, bundles: &[u8], objects: &mut Vec<CodeObject>) -> Result<()> {
        bundle::for_each_entry(bundles, |target, contents| {
            objects.extend(parse_entry(&target, contents)?);
            self.release_pages();
            Ok(())
        })
    }

    /// Keeps the resident size near that of one code object, however large the file.
    fn release_pages(&self) {
        // SAFETY: the map is shared and read-only, so a dropped page returns from the file with the same bytes.
        // A failure costs only memory.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

/// `None` for an entry that holds no machine code yet, as with `-fgpu-rdc`.
fn parse_entry(target: &Target, contents: &[u8]) -> Result<Option<CodeObject>> {
    if contents.is_empty() || contents.starts_with(BITCODE_MAGIC) {
        return Ok(None);
    }
    let damaged =
        |what: &str| Error::damaged("offload bundle", format!("its entry for `{target}` holds {what}"));
    if !Elf::has_magic(contents) {
        return Err(damaged("no code object"));
    }
    let object = CodeObject::parse(contents)?;
    if object.target.processor() != target.processor() && !object.target.runs_on(target) {
        return Err(damaged(&format!("code for `{}`", object.target)));
    }
    Ok(Some(object))
}
