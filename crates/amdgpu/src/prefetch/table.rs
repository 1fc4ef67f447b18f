//! The table that carries the sites through the assembler.
//!
//! A row is the site's address as a relocation, then its distance, offset, lines, direction, whether it has a label,
//! and the label's name. No function is named in it, so the object's symbols can be renamed.

use std::fmt::Write;

use object::elf::SHT_SYMTAB;
use object::read::elf::{SectionHeader as _, Sym as _};
use object::{SectionIndex, SymbolIndex};

use super::{Request, SIZE, Site, functions};
use crate::Result;
use crate::elf::{Elf, LE, damaged};

const SECTION: &str = ".wavekiln.prefetch";

pub(super) struct Row<'a> {
    pub label: &'a str,
    pub request: Request,
    /// Places in the text, each of which has an [`anchor`].
    pub site: usize,
    pub target: Option<usize>,
}

/// An assembler label that leaves no symbol.
pub(super) fn anchor(place: usize) -> String {
    format!(".Lwavekiln_{place}")
}

pub(super) fn write(rows: &[Row], text: &mut String) {
    // The flag excludes the section from the link.
    let _ = writeln!(text, "\n.section {SECTION},\"e\",@progbits");
    for Row { label, request: Request { is_backward, offset, lines }, site, target } in rows {
        let [is_backward, has_label] = [*is_backward, target.is_some()].map(u8::from);
        let [site, target] = [*site, target.unwrap_or(*site)].map(anchor);
        let _ = writeln!(
            text,
            ".quad {site}\n.long {target} - {site}, {offset}\n.byte {lines}, {is_backward}, {has_label}\n.asciz \"{label}\""
        );
    }
}

/// The sites of a relocatable object that was assembled from annotated text. Any other has none.
pub fn sites(object: &[u8]) -> Result<Vec<Site>> {
    let elf = Elf::parse(object)?;
    let Some((index, table)) = elf.sections.section_by_name(LE, SECTION.as_bytes()) else {
        return Ok(Vec::new());
    };
    let (rows, functions, symbols) = (elf.contents(table)?, functions::read(&elf)?, elf.symbols(SHT_SYMTAB)?);
    let site = |row: u64, section: SectionIndex, address: u64| {
        let (function, position, place) =
            functions.iter().filter(|f| f.section == section).find_map(|function| {
                let position = address.checked_sub(function.address)?;
                Some((function, position, function.bytes_at(position, SIZE)?))
            })?;
        let (_address, rest) = rows.get(usize::try_from(row).ok()?..)?.split_first_chunk::<8>()?;
        let (&distance, rest) = rest.split_first_chunk()?;
        let (&offset, rest) = rest.split_first_chunk()?;
        let (&[lines, is_backward, has_label], rest) = rest.split_first_chunk()?;
        Some(Site {
            function: function.name.clone(),
            label: std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()?.to_owned(),
            position,
            distance: (has_label != 0).then_some(i32::from_le_bytes(distance)),
            request: Request { is_backward: is_backward != 0, offset: i32::from_le_bytes(offset), lines },
            placeholder: object[place].try_into().ok()?,
        })
    };
    let mut sites = Vec::new();
    for header in elf.sections.iter().filter(|header| header.info_link(LE) == index) {
        for relocation in header.rela(LE, object).map_err(damaged)?.into_iter().flat_map(|(all, _)| all) {
            let number = SymbolIndex(relocation.r_sym(LE, false) as usize);
            let symbol = symbols.symbol(number).map_err(damaged)?;
            let address = symbol.st_value(LE).wrapping_add_signed(relocation.r_addend.get(LE));
            let section = symbols.symbol_section(LE, symbol, number).map_err(damaged)?;
            let site = section.and_then(|section| site(relocation.r_offset.get(LE), section, address));
            sites.push(site.ok_or_else(|| damaged("a prefetch lies in no function"))?);
        }
    }
    Ok(sites)
}
