//! Gathers the metadata of several objects into one note, because a linker only concatenates notes.

use std::collections::HashSet;

use rmpv::Value;

use super::relocatable::Relocatable;
use crate::elf::{Elf, LE};
use crate::metadata::{self, KERNELS};
use crate::{Error, Result};

const PRINTF: &str = "amdhsa.printf";

/// Moves the metadata of objects that will be linked together, in this order, into the first one's note.
///
/// The others lose their notes, so the linked file has one, as after a single compile. A kernel that several
/// objects define is described once, by the first. After an error, no object has changed.
pub fn merge_metadata(objects: &mut [Vec<u8>]) -> Result<()> {
    let files = objects.iter().map(|object| Elf::parse(object)).collect::<Result<Vec<_>>>()?;
    let kind = |elf: &Elf| (elf.header.e_flags.get(LE), elf.header.e_ident.abi_version);
    let mut documents = Vec::new();
    for elf in &files {
        elf.require_amdgpu()?;
        if kind(elf) != kind(&files[0]) {
            return Err(cannot_merge("their targets or code object versions differ"));
        }
        documents.extend(metadata::read(elf)?);
    }

    let mut merged = Some(merge(documents)?);
    let mut edited = Vec::new();
    for elf in &files {
        let mut output = Relocatable::new(elf)?;
        for (index, contents) in metadata::rewrite(elf, |_| merged.take())? {
            output.replace(index, contents)?;
        }
        edited.push(output.write());
    }
    objects.swap_with_slice(&mut edited);
    Ok(())
}

fn merge(documents: Vec<Value>) -> Result<Value> {
    let mut merged: Vec<(Value, Value)> = Vec::new();
    for (key, value) in documents.into_iter().flat_map(|document| Vec::try_from(document).unwrap_or_default())
    {
        let accumulates = matches!(key.as_str(), Some(KERNELS | PRINTF));
        match (merged.iter_mut().find(|(known, _)| *known == key), value) {
            (None, value) => merged.push((key, value)),
            (Some((_, Value::Array(items))), Value::Array(more)) if accumulates => items.extend(more),
            (Some((_, known)), value) if *known == value => {}
            _ => return Err(cannot_merge(&format!("they disagree on {key}"))),
        }
    }
    for (key, value) in &mut merged {
        match (key.as_str(), value) {
            (Some(KERNELS), Value::Array(kernels)) => drop_repeated_kernels(kernels),
            (Some(PRINTF), Value::Array(formats)) => drop_repeated_formats(formats)?,
            _ => {}
        }
    }
    merged.sort_by(|(a, _), (b, _)| a.as_str().cmp(&b.as_str()));
    Ok(Value::Map(merged))
}

fn drop_repeated_kernels(kernels: &mut Vec<Value>) {
    let mut seen = HashSet::new();
    kernels.retain(|kernel| {
        let symbol = metadata::field(kernel, ".symbol").and_then(Value::as_str);
        symbol.is_none_or(|symbol| seen.insert(symbol.to_owned()))
    });
}

/// An OpenCL format starts with a number that the code refers to, and each compile counts from 1.
fn drop_repeated_formats(formats: &mut Vec<Value>) -> Result<()> {
    let mut seen = HashSet::new();
    formats.retain(|format| seen.insert(format.as_str().map(str::to_owned)));
    let mut numbers = HashSet::new();
    for (number, _) in formats.iter().filter_map(|format| format.as_str()?.split_once(':')) {
        // HIP numbers every format 0, and finds it by a hash.
        if number != "0" && !numbers.insert(number) {
            return Err(cannot_merge("they give the same number to different `printf` formats"));
        }
    }
    Ok(())
}

fn cannot_merge(reason: &str) -> Error {
    Error::Unsupported(format!("these objects cannot share a code object, as {reason}; link them separately"))
}
