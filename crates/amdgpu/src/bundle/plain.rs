//! The uncompressed form: magic, a count, each entry's offset, size and id, then the contents.

use super::{damaged, take, take_integer};
use crate::Result;

pub(super) const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const ALIGNMENT: usize = 4096;

pub(super) struct Entry<'a> {
    pub id: &'a [u8],
    pub contents: &'a [u8],
}

pub(super) fn write(entries: &[(String, &[u8])]) -> Vec<u8> {
    let mut bundle = MAGIC.to_vec();
    bundle.extend((entries.len() as u64).to_le_bytes());
    let mut end = bundle.len() + entries.iter().map(|(id, _)| 3 * size_of::<u64>() + id.len()).sum::<usize>();
    for (id, contents) in entries {
        let offset = end.next_multiple_of(ALIGNMENT);
        for field in [offset, contents.len(), id.len()] {
            bundle.extend((field as u64).to_le_bytes());
        }
        bundle.extend(id.as_bytes());
        end = offset + contents.len();
    }
    bundle.reserve_exact(end - bundle.len());
    for (_, contents) in entries {
        bundle.resize(bundle.len().next_multiple_of(ALIGNMENT), 0);
        bundle.extend_from_slice(contents);
    }
    bundle
}

/// Takes one bundle from the front of `input`.
pub(super) fn read<'a>(input: &mut &'a [u8]) -> Result<Vec<Entry<'a>>> {
    let bundle = *input;
    *input = bundle.strip_prefix(MAGIC).ok_or_else(|| damaged("there is no header where one must start"))?;
    let mut entries = Vec::new();
    let mut after_contents = bundle;
    for _ in 0..take_integer(input, 8)? {
        let offset = take_integer(input, 8)?;
        let size = take_integer(input, 8)?;
        let id_size = take_integer(input, 8)?;
        let id = take(input, id_size)?;

        let mut rest = bundle;
        take(&mut rest, offset)?;
        entries.push(Entry { id, contents: take(&mut rest, size)? });
        if rest.len() < after_contents.len() {
            after_contents = rest;
        }
    }
    // Otherwise a small file could name one large entry a million times.
    if entries.iter().map(|entry| entry.contents.len()).sum::<usize>() > bundle.len() - after_contents.len() {
        return Err(damaged("its entries overlap"));
    }
    if after_contents.len() < input.len() {
        *input = after_contents;
    }
    Ok(entries)
}
