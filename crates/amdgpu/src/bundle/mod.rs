//! Clang's offload bundles, which hold a code object for each target. A HIP fat binary is one.

mod compressed;
mod plain;

use crate::{Error, Result, Target};

/// A compressed bundle that expands to more bytes than this is refused.
const MAX_DECOMPRESSED_SIZE: u64 = 16 << 30;

const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";
const DEVICE_TRIPLE: &str = "amdgcn-amd-amdhsa-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Plain,
    /// zstd under a header with 32-bit sizes, which ROCm 6.3 can load.
    Compressed2,
    /// zstd under a header with 64-bit sizes, as clang 22 writes.
    Compressed3,
}

impl Format {
    /// The format in which to write `bundle` again.
    pub fn of(bundle: &[u8]) -> Self {
        match bundle.strip_prefix(compressed::MAGIC) {
            None => Self::Plain,
            Some([3, ..]) => Self::Compressed3,
            Some(_) => Self::Compressed2,
        }
    }
}

/// Makes the fat binary that clang's HIP driver would. The entries are sorted by target, as the driver's are.
pub fn write(entries: &[(Target, &[u8])], format: Format) -> Result<Vec<u8>> {
    let mut sorted = Vec::from_iter(entries);
    sorted.sort_by_key(|(target, _)| target);
    Target::check_combination(&Vec::from_iter(sorted.iter().map(|(target, _)| target.clone())))?;

    let mut named = vec![(HOST_ID.to_owned(), &[][..])];
    named.extend(sorted.iter().map(|(target, code)| (format!("hipv4-{DEVICE_TRIPLE}-{target}"), *code)));
    let bundle = plain::write(&named);
    match format {
        Format::Plain => Ok(bundle),
        Format::Compressed2 => compressed::write(&bundle, 2),
        Format::Compressed3 => compressed::write(&bundle, 3),
    }
}

/// Copies out the AMD GPU entries of one bundle, or of several that a linker has joined.
pub fn read(bytes: &[u8]) -> Result<Vec<(Target, Vec<u8>)>> {
    let mut entries = Vec::new();
    for_each_entry(bytes, |target, contents| {
        entries.push((target, contents.to_vec()));
        Ok(())
    })?;
    Ok(entries)
}

pub(crate) fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(plain::MAGIC) || bytes.starts_with(compressed::MAGIC)
}

/// Visits the AMD GPU entries of joined bundles, with at most one bundle decompressed at a time.
pub(crate) fn for_each_entry(bytes: &[u8], mut visit: impl FnMut(Target, &[u8]) -> Result<()>) -> Result<()> {
    let mut rest = bytes;
    loop {
        let decompressed;
        let entries = if rest.starts_with(compressed::MAGIC) {
            decompressed = compressed::read(&mut rest)?;
            plain::read(&mut decompressed.as_slice())?
        } else {
            plain::read(&mut rest)?
        };
        for entry in entries {
            if let Some(target) = target_of(&String::from_utf8_lossy(entry.id))? {
                visit(target, entry.contents)?;
            }
        }
        match rest.iter().position(|&byte| byte != 0) {
            Some(padding) => rest = &rest[padding..],
            None => return Ok(()),
        }
    }
}

/// The target in an entry's id, or `None` for the host and for other kinds of device.
fn target_of(id: &str) -> Result<Option<Target>> {
    // The triple's fourth part is empty, or in old bundles absent.
    let target = id.split_once(DEVICE_TRIPLE).and_then(|(_, rest)| rest.find("gfx").map(|at| &rest[at..]));
    target.map(str::parse).transpose()
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("offload bundle", reason)
}

fn take<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    let taken = usize::try_from(count).ok().and_then(|count| input.split_off(..count));
    taken.ok_or_else(|| damaged("it is shorter than its header says"))
}

/// Takes a little-endian integer of `width` bytes.
fn take_integer(input: &mut &[u8], width: u64) -> Result<u64> {
    Ok(take(input, width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
