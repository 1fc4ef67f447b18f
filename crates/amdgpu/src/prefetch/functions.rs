//! Where the functions of a linked or relocatable file lie.

use std::{collections::HashSet, ops::Range};

use object::SectionIndex;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{SectionHeader as _, Sym as _};

use crate::Result;
use crate::elf::{Elf, LE, damaged};

pub(super) struct Function {
    pub name: String,
    pub section: SectionIndex,
    /// In a relocatable file, from the start of its section.
    pub address: u64,
    /// Its place in the file.
    pub bytes: Range<usize>,
}

impl Function {
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The place in the file of some of its bytes, if it has them.
    pub fn bytes_at(&self, position: u64, count: usize) -> Option<Range<usize>> {
        let start = self.bytes.start.checked_add(position.try_into().ok()?)?;
        Some(start..start.checked_add(count).filter(|&end| end <= self.bytes.end)?)
    }
}

pub(super) fn read(elf: &Elf) -> Result<Vec<Function>> {
    elf.require_amdgpu()?;
    let full = elf.symbols(SHT_SYMTAB)?;
    let table = if full.is_empty() { elf.symbols(SHT_DYNSYM)? } else { full };
    let mut functions = Vec::new();
    for (index, symbol) in table.enumerate().filter(|(_, symbol)| symbol.st_type() == STT_FUNC) {
        let Some(section) = table.symbol_section(LE, symbol, index).map_err(damaged)? else { continue };
        let header = elf.sections.section(section).map_err(damaged)?;
        let address = symbol.st_value(LE);
        let bytes = || {
            let start = address.checked_sub(header.sh_addr(LE))?.checked_add(header.sh_offset(LE))?;
            let end = start.checked_add(symbol.st_size(LE))?;
            (end <= elf.bytes.len() as u64).then_some(start as usize..end as usize)
        };
        functions.push(Function {
            name: String::from_utf8_lossy(table.symbol_name(LE, symbol).map_err(damaged)?).into_owned(),
            section,
            address,
            bytes: bytes().ok_or_else(|| damaged("a function lies outside the file"))?,
        });
    }
    Ok(functions)
}

/// The places in the file that the linker fills in. In code, each relocation is of one 32-bit literal.
pub(super) fn relocated(elf: &Elf) -> Result<HashSet<usize>> {
    let mut places = HashSet::new();
    for header in elf.sections.iter() {
        let Some((relocations, _)) = header.rela(LE, elf.bytes).map_err(damaged)? else { continue };
        let start = elf.sections.section(header.info_link(LE)).map_err(damaged)?.sh_offset(LE);
        let starts =
            relocations.iter().map(|relocation| start.wrapping_add(relocation.r_offset.get(LE)) as usize);
        places.extend(starts.flat_map(|start| start..start.saturating_add(4)));
    }
    Ok(places)
}
