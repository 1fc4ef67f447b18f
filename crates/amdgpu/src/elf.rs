//! Reads the headers of 64-bit little-endian ELF files.

use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{LittleEndian, elf};

use crate::{Error, Result};

pub(crate) const LE: LittleEndian = LittleEndian;

pub(crate) type FileHeader = elf::FileHeader64<LittleEndian>;
pub(crate) type SectionHeader = elf::SectionHeader64<LittleEndian>;
pub(crate) type Symbol = elf::Sym64<LittleEndian>;
pub(crate) type SymbolTable<'a> = object::read::elf::SymbolTable<'a, FileHeader>;

/// The section of a host file that holds its offload bundles.
pub(crate) const FAT_BINARY_SECTION: &[u8] = b".hip_fatbin";

pub(crate) struct Elf<'a> {
    pub bytes: &'a [u8],
    pub header: &'a FileHeader,
    pub sections: object::read::elf::SectionTable<'a, FileHeader>,
}

impl<'a> Elf<'a> {
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes
            .strip_prefix(&elf::ELFMAG)
            .is_some_and(|rest| rest.starts_with(&[elf::ELFCLASS64, elf::ELFDATA2LSB]))
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if !Self::has_magic(bytes) {
            return Err(Error::Unsupported("expected a 64-bit little-endian ELF file".into()));
        }
        let header = FileHeader::parse(bytes).map_err(damaged)?;
        Ok(Self { bytes, header, sections: header.sections(LE, bytes).map_err(damaged)? })
    }

    pub fn is_amdgpu(&self) -> bool {
        self.header.e_machine(LE) == elf::EM_AMDGPU
    }

    pub fn require_amdgpu(&self) -> Result<()> {
        if self.is_amdgpu() {
            return Ok(());
        }
        Err(Error::Unsupported(
            "expected an AMD GPU code object, but this file is for another machine".into(),
        ))
    }

    pub fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    pub fn name(&self, section: &SectionHeader) -> Result<&'a [u8]> {
        self.sections.section_name(LE, section).map_err(damaged)
    }

    pub fn contents(&self, section: &SectionHeader) -> Result<&'a [u8]> {
        section.data(LE, self.bytes).map_err(damaged)
    }

    /// The symbol table of the given section type, which is empty if there is none.
    pub fn symbols(&self, section_type: u32) -> Result<SymbolTable<'a>> {
        self.sections.symbols(LE, self.bytes, section_type).map_err(damaged)
    }
}

pub(crate) fn damaged(reason: impl ToString) -> Error {
    Error::damaged("ELF file", reason)
}
