//! A code object as one address space, with its symbols and with every address that its code and data hold.
//!
//! Linked and relocatable files look alike here: each section of a relocatable file gets an address of its own,
//! and its relocations are resolved against those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CStr;
use std::ops::Range;

use object::read::elf::{Rela as _, SectionHeader as _, Sym as _};
use object::{SectionIndex, SymbolIndex, elf};

use super::pc_relative;
use crate::Result;
use crate::elf::{Elf, LE, SymbolTable, damaged};

const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_REL64: u32 = 5;
const R_AMDGPU_GOTPCREL: u32 = 7;
const R_AMDGPU_GOTPCREL32_LO: u32 = 8;
const R_AMDGPU_GOTPCREL32_HI: u32 = 9;
const R_AMDGPU_REL32_LO: u32 = 10;
const R_AMDGPU_REL32_HI: u32 = 11;
const R_AMDGPU_RELATIVE64: u32 = 13;

const DESCRIPTOR_SUFFIX: &[u8] = b".kd";
const DESCRIPTOR_SIZE: usize = 64;
/// `kernel_code_entry_byte_offset`, which counts from the start of the descriptor.
const ENTRY_OFFSET: Range<usize> = 16..24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SectionKind {
    Code,
    Constants,
    Variables,
    GlobalOffsetTable,
}

pub(super) struct Section<'a> {
    pub addresses: Range<u64>,
    pub kind: SectionKind,
    /// Empty for a section that starts as zeros.
    contents: &'a [u8],
}

impl<'a> Section<'a> {
    /// The bytes that the file holds for `addresses`.
    pub fn bytes(&self, addresses: &Range<u64>) -> &'a [u8] {
        let offset =
            |address: u64| address.saturating_sub(self.addresses.start).min(self.contents.len() as u64);
        self.contents
            .get(offset(addresses.start) as usize..offset(addresses.end) as usize)
            .unwrap_or_default()
    }
}

/// A function or a data object.
pub(super) struct Symbol<'a> {
    pub name: &'a [u8],
    /// Zero when assembly source gave none.
    pub size: u64,
    /// Whether the host can look it up by name.
    pub exported: bool,
}

impl Symbol<'_> {
    pub fn is_descriptor(&self) -> bool {
        self.name.ends_with(DESCRIPTOR_SUFFIX)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place<'a> {
    Address(u64),
    /// A name that is defined elsewhere, or not as an address, and an offset from it.
    External(&'a [u8], u64),
}

impl Place<'_> {
    pub fn address(self) -> Option<u64> {
        match self {
            Self::Address(address) => Some(address),
            Self::External(..) => None,
        }
    }

    fn plus(self, offset: u64) -> Self {
        match self {
            Self::Address(address) => Self::Address(address.wrapping_add(offset)),
            Self::External(name, addend) => Self::External(name, addend.wrapping_add(offset)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Relative,
    GlobalOffsetTable,
    /// The address just past the string, of this size, that starts at the place.
    StringEnd(u32),
    /// A relocation of this type, outside any known instruction sequence.
    Relocation(u32),
}

/// Bytes whose value depends on where something lies.
#[derive(Clone, Copy)]
pub(super) struct Reference<'a> {
    pub width: usize,
    pub route: Route,
    pub place: Place<'a>,
}

pub(super) struct Descriptor {
    pub entry: u64,
    pub without_entry: [u8; DESCRIPTOR_SIZE],
}

#[derive(Default)]
pub(super) struct Image<'a> {
    /// The program's own code and data, without the tables that a linker adds for the loader.
    pub sections: BTreeMap<u64, Section<'a>>,
    pub symbols: BTreeMap<u64, Symbol<'a>>,
    pub references: BTreeMap<u64, Reference<'a>>,
    descriptors: HashMap<&'a [u8], u64>,
}

impl<'a> Image<'a> {
    pub fn load(elf: &Elf<'a>, generation: u8) -> Result<Self> {
        let mut image = Self::default();
        image.load_sections(elf)?;
        image.load_symbols(elf)?;
        image.load_relocations(elf)?;
        image.find_references_in_code(generation);
        image.find_entry_points();
        Ok(image)
    }

    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let (_, section) = self.sections.range(..=address).next_back()?;
        section.addresses.contains(&address).then_some(section)
    }

    pub fn descriptor(&self, symbol: &str) -> Option<Descriptor> {
        let address = *self.descriptors.get(symbol.as_bytes())?;
        let mut without_entry = self.descriptor_bytes(address)?;
        without_entry[ENTRY_OFFSET].fill(0);
        let entry = self.references.get(&(address + ENTRY_OFFSET.start as u64))?.place.address()?;
        Some(Descriptor { entry, without_entry })
    }

    fn descriptor_bytes(&self, address: u64) -> Option<[u8; DESCRIPTOR_SIZE]> {
        self.section_at(address)?.bytes(&(address..u64::MAX)).first_chunk().copied()
    }

    fn load_sections(&mut self, elf: &Elf<'a>) -> Result<()> {
        for (index, header) in elf.sections.enumerate() {
            let has = |flag| header.sh_flags(LE) & u64::from(flag) != 0;
            let is_program = matches!(header.sh_type(LE), elf::SHT_PROGBITS | elf::SHT_NOBITS);
            if !is_program || !has(elf::SHF_ALLOC) || header.sh_size(LE) == 0 {
                continue;
            }
            let kind = match elf.name(header)? {
                _ if has(elf::SHF_EXECINSTR) => SectionKind::Code,
                b".relro_padding" => continue,
                b".got" => SectionKind::GlobalOffsetTable,
                name if has(elf::SHF_WRITE) && !name.starts_with(b".data.rel.ro") => SectionKind::Variables,
                _ => SectionKind::Constants,
            };
            let start = if elf.is_relocatable() { section_base(elf, index) } else { header.sh_addr(LE) };
            let end =
                start.checked_add(header.sh_size(LE)).ok_or_else(|| damaged("a section is too large"))?;
            self.sections
                .insert(start, Section { addresses: start..end, kind, contents: elf.contents(header)? });
        }
        Ok(())
    }

    fn load_symbols(&mut self, elf: &Elf<'a>) -> Result<()> {
        // A stripped file has only the second table.
        for table in [elf.symbols(elf::SHT_SYMTAB)?, elf.symbols(elf::SHT_DYNSYM)?] {
            for (index, symbol) in table.enumerate().skip(1) {
                let Place::Address(address) = place_of(elf, &table, index)? else { continue };
                let name = table.symbol_name(LE, symbol).map_err(damaged)?;
                if name.ends_with(DESCRIPTOR_SUFFIX) {
                    self.descriptors.insert(name, address);
                }
                // Linkers drop `.L` symbols, so using them would set a relocatable file apart from a linked one.
                if !matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_OBJECT) || name.starts_with(b".L") {
                    continue;
                }
                let exported = !symbol.is_local() && symbol.st_visibility() != elf::STV_HIDDEN;
                let new = Symbol { name, size: symbol.st_size(LE), exported };
                // The choice among aliases must not depend on the order of the table.
                let rank = |symbol: &Symbol<'a>| (symbol.size, symbol.exported, symbol.name);
                if self.symbols.get(&address).is_none_or(|old| rank(old) < rank(&new)) {
                    self.symbols.insert(address, new);
                }
            }
        }
        Ok(())
    }

    fn load_relocations(&mut self, elf: &Elf<'a>) -> Result<()> {
        let table = elf.symbols(if elf.is_relocatable() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM })?;
        for header in elf.sections.iter() {
            let Some((relocations, link)) = header.rela(LE, elf.bytes).map_err(damaged)? else { continue };
            // `--emit-relocs` keeps relocations that the linker has already applied.
            if link != table.section() {
                continue;
            }
            let base = section_base(elf, header.info_link(LE));
            for relocation in relocations {
                let address = base.wrapping_add(relocation.r_offset(LE));
                if self.section_at(address).is_none() {
                    continue;
                }
                let symbol = match relocation.symbol(LE, false) {
                    Some(index) => place_of(elf, &table, index)?,
                    None => Place::Address(0),
                };
                let (kind, width) = match relocation.r_type(LE, false) {
                    R_AMDGPU_ABS64 | R_AMDGPU_RELATIVE64 => (R_AMDGPU_ABS64, 8),
                    // With an explicit addend, the bytes of the other kinds do not vary.
                    kind => (kind, 0),
                };
                let place = symbol.plus(relocation.r_addend(LE) as u64);
                self.references.insert(address, Reference { width, route: Route::Relocation(kind), place });
            }
        }
        Ok(())
    }

    fn find_references_in_code(&mut self, generation: u8) {
        let mut found = Vec::new();
        let mut minuends = BTreeSet::new();
        for section in self.sections.values().filter(|section| section.kind == SectionKind::Code) {
            let address = |position: usize| section.addresses.start + position as u64;
            for sequence in pc_relative::find(section.contents, generation) {
                let is_minuend = sequence.is_minuend(section.contents);
                for literal in [Some(sequence.literal), sequence.high_literal].into_iter().flatten() {
                    let field = address(literal.start);
                    let reference =
                        self.relative(field, literal.len(), address(sequence.pc), sequence.offset);
                    found.extend(reference.map(|reference| (field, reference)));
                    minuends.extend(is_minuend.then_some(field));
                }
            }
        }
        self.references.extend(found);
        self.anchor_string_ends(&minuends);
    }

    /// `assert` and `printf` take the address just past a string, where any other string may start.
    fn anchor_string_ends(&mut self, minuends: &BTreeSet<u64>) {
        let others = self.references.iter().filter(|(field, _)| !minuends.contains(field));
        let starts = BTreeSet::from_iter(others.filter_map(|(_, reference)| reference.place.address()));
        let anchored = |field: &u64| {
            let reference =
                *self.references.get(field).filter(|reference| reference.route == Route::Relative)?;
            let end = reference.place.address()?;
            let start = *starts.range(..end).next_back()?;
            let string = CStr::from_bytes_with_nul(self.section_at(start)?.bytes(&(start..end))).ok()?;
            let size =
                u32::try_from(end - start).ok().filter(|&size| size as usize == string.count_bytes() + 1)?;
            Some((
                *field,
                Reference { route: Route::StringEnd(size), place: Place::Address(start), ..reference },
            ))
        };
        let found = Vec::from_iter(minuends.iter().filter_map(anchored));
        self.references.extend(found);
    }

    fn find_entry_points(&mut self) {
        let entry_point = |&address: &u64| {
            let offset = u64::from_le_bytes(self.descriptor_bytes(address)?[ENTRY_OFFSET].try_into().ok()?);
            let field = address + ENTRY_OFFSET.start as u64;
            Some((field, self.relative(field, ENTRY_OFFSET.len(), address, offset)?))
        };
        let found = Vec::from_iter(self.descriptors.values().filter_map(entry_point));
        self.references.extend(found);
    }

    /// Resolves the bytes at `field`, which hold all or half of an `offset` from `origin`, or await it.
    fn relative(&self, field: u64, width: usize, origin: u64, offset: u64) -> Option<Reference<'a>> {
        let (route, place) = if let Some(relocation) = self.references.get(&field) {
            let route = match relocation.route {
                Route::Relocation(R_AMDGPU_REL32_LO | R_AMDGPU_REL32_HI | R_AMDGPU_REL64) => Route::Relative,
                Route::Relocation(R_AMDGPU_GOTPCREL | R_AMDGPU_GOTPCREL32_LO | R_AMDGPU_GOTPCREL32_HI) => {
                    Route::GlobalOffsetTable
                }
                _ => return None,
            };
            (route, relocation.place.plus(origin.wrapping_sub(field)))
        } else {
            let address = origin.wrapping_add(offset);
            let in_table = self.section_at(address).is_some_and(|s| s.kind == SectionKind::GlobalOffsetTable);
            match self.references.get(&address) {
                Some(slot) if in_table => (Route::GlobalOffsetTable, slot.place),
                _ => (Route::Relative, Place::Address(address)),
            }
        };
        Some(Reference { width, route, place })
    }
}

/// What to add to an offset or symbol value that belongs to a section.
fn section_base(elf: &Elf, section: SectionIndex) -> u64 {
    if elf.is_relocatable() { (section.0 as u64) << 40 } else { 0 }
}

fn place_of<'a>(elf: &Elf, table: &SymbolTable<'a>, index: SymbolIndex) -> Result<Place<'a>> {
    let symbol = table.symbol(index).map_err(damaged)?;
    Ok(match table.symbol_section(LE, symbol, index).map_err(damaged)? {
        Some(section) => Place::Address(section_base(elf, section).wrapping_add(symbol.st_value(LE))),
        None => Place::External(table.symbol_name(LE, symbol).map_err(damaged)?, symbol.st_value(LE)),
    })
}
