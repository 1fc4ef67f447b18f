//! Decides whether two relocatable objects hold the same host code.

use std::collections::BTreeSet;

use object::elf::{SHT_NOBITS, SHT_STRTAB, SHT_SYMTAB};
use object::read::elf::{SectionHeader as _, Sym as _};

use crate::Result;
use crate::elf::{Elf, FAT_BINARY_SECTION, LE, damaged};

/// Says which symbols and sections differ. The GPU code is left out, and so is debug information.
pub fn compare_host_objects(a: &[u8], b: &[u8]) -> Result<Vec<String>> {
    let (a, b) = (parts(&Elf::parse(a)?)?, parts(&Elf::parse(b)?)?);
    let differing = BTreeSet::from_iter(a.symmetric_difference(&b).map(|(name, _)| name));
    Ok(differing.into_iter().map(|name| format!("the host's {name} differs")).collect())
}

/// Each symbol and section by name, with all that there is to it.
fn parts(elf: &Elf) -> Result<BTreeSet<(String, Vec<u8>)>> {
    let mut parts = BTreeSet::new();
    let table = elf.symbols(SHT_SYMTAB)?;
    for (index, symbol) in table.enumerate() {
        let section = table.symbol_section(LE, symbol, index).map_err(damaged)?;
        let section =
            section.map(|index| elf.name(elf.sections.section(index).map_err(damaged)?)).transpose()?;
        let size = if section == Some(FAT_BINARY_SECTION) { 0 } else { symbol.st_size(LE) };
        let numbers =
            [index.0 as u64, symbol.st_value(LE), size, symbol.st_info.into(), symbol.st_other.into()];
        let name = String::from_utf8_lossy(table.symbol_name(LE, symbol).map_err(damaged)?);
        let details = [&numbers.map(u64::to_le_bytes).concat(), section.unwrap_or_default()].concat();
        parts.insert((format!("symbol `{name}`"), details));
    }
    for section in elf.sections.iter() {
        let (name, kind) = (elf.name(section)?, section.sh_type(LE));
        let is_debug = name.strip_prefix(b".rela").unwrap_or(name).starts_with(b".debug_");
        if name != FAT_BINARY_SECTION && !is_debug && ![SHT_SYMTAB, SHT_STRTAB].contains(&kind) {
            let numbers = [section.sh_size(LE), section.sh_flags(LE), section.sh_addralign(LE)];
            let contents = if kind == SHT_NOBITS { &[] } else { elf.contents(section)? };
            let details = [&numbers.map(u64::to_le_bytes).concat(), contents].concat();
            parts.insert((format!("section `{}`", String::from_utf8_lossy(name)), details));
        }
    }
    Ok(parts)
}
