//! Puts the real fat binary into a host object that was compiled with a placeholder.

use object::elf::{SHT_SYMTAB, STT_SECTION};
use object::pod;

use super::relocatable::Relocatable;
use crate::elf::{Elf, FAT_BINARY_SECTION, LE, damaged};
use crate::{Error, Result};

/// Replaces the contents of `.hip_fatbin` in an object compiled with `-fcuda-include-gpubinary`.
///
/// An object without that section, from a source without kernels, is returned unchanged.
pub fn embed_fat_binary(host_object: &[u8], fat_binary: &[u8]) -> Result<Vec<u8>> {
    let elf = Elf::parse(host_object)?;
    let mut output = Relocatable::new(&elf)?;
    let mut sections =
        elf.sections.enumerate().filter(|(_, s)| elf.name(s).is_ok_and(|n| n == FAT_BINARY_SECTION));
    let Some((section, placeholder)) = sections.next() else { return Ok(host_object.to_vec()) };
    if sections.next().is_some() {
        return Err(several_fat_binaries());
    }

    let table = elf.symbols(SHT_SYMTAB)?;
    let mut symbols = table.symbols().to_vec();
    for ((index, old), new) in table.enumerate().zip(&mut symbols) {
        if table.symbol_section(LE, old, index).map_err(damaged)? != Some(section) {
            continue;
        }
        if old.st_value.get(LE) != 0 {
            return Err(several_fat_binaries());
        }
        if old.st_type() != STT_SECTION && old.st_size.get(LE) == placeholder.sh_size.get(LE) {
            new.st_size.set(LE, fat_binary.len() as u64);
        }
    }
    if !table.is_empty() {
        output.replace(table.section().0, pod::bytes_of_slice(&symbols))?;
    }
    output.replace(section.0, fat_binary)?;
    Ok(output.write())
}

/// The contents of a host object's `.hip_fatbin`, if it has one.
pub fn fat_binary(host_object: &[u8]) -> Result<Option<&[u8]>> {
    let elf = Elf::parse(host_object)?;
    elf.sections.section_by_name(LE, FAT_BINARY_SECTION).map(|(_, section)| elf.contents(section)).transpose()
}

/// The bytes of GPU code that a host object brings to a link.
pub fn fat_binary_size(host_object: &[u8]) -> Result<u64> {
    let elf = Elf::parse(host_object)?;
    let sections = elf.sections.iter().filter(|s| elf.name(s).is_ok_and(|n| n == FAT_BINARY_SECTION));
    Ok(sections.map(|section| section.sh_size.get(LE)).sum())
}

fn several_fat_binaries() -> Error {
    Error::Unsupported("this object holds several fat binaries; embed each before joining the objects".into())
}
