//! Writes a relocatable object out again with new contents for some sections.
//!
//! Sections and symbols keep their indices, so relocations, groups and other tables stay valid as they are.

use std::borrow::Cow;

use object::elf::{SHT_NOBITS, SHT_NULL};
use object::pod;
use object::read::elf::SectionHeader as _;

use crate::elf::{Elf, FileHeader, LE, SectionHeader, damaged};
use crate::{Error, Result};

/// A linker takes alignment from the header. Capping it in the file keeps a wild value from filling memory.
const MAX_FILE_ALIGNMENT: u64 = 4096;

pub(super) struct Relocatable<'a> {
    header: FileHeader,
    pub sections: Vec<Section<'a>>,
}

pub(super) struct Section<'a> {
    pub header: SectionHeader,
    contents: Cow<'a, [u8]>,
}

impl<'a> Relocatable<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Self> {
        if !elf.is_relocatable() || elf.header.e_phnum.get(LE) != 0 {
            return Err(Error::Unsupported(
                "a linked file cannot be edited; pass an object made with `-c`".into(),
            ));
        }
        let mut sections = Vec::new();
        for &header in elf.sections.iter() {
            let contents = if has_contents(&header) { elf.contents(&header)? } else { &[] };
            sections.push(Section { header, contents: contents.into() });
        }
        if sections.iter().map(|section| section.contents.len()).sum::<usize>() > elf.bytes.len() {
            return Err(damaged("its sections overlap"));
        }
        Ok(Self { header: *elf.header, sections })
    }

    pub fn replace(&mut self, index: usize, contents: impl Into<Cow<'a, [u8]>>) -> Result<()> {
        let section = self.sections.get_mut(index).filter(|section| has_contents(&section.header));
        let section = section.ok_or_else(|| damaged(format!("section {index} has no contents")))?;
        section.contents = contents.into();
        section.header.sh_size.set(LE, section.contents.len() as u64);
        Ok(())
    }

    /// Lays the sections out as LLVM does: in their old order, each aligned, and then their headers.
    pub fn write(mut self) -> Vec<u8> {
        let mut in_file_order = Vec::from_iter(self.sections.iter_mut());
        in_file_order.retain(|section| section.header.sh_type(LE) != SHT_NULL);
        in_file_order.sort_by_key(|section| (section.header.sh_offset(LE), !section.contents.is_empty()));

        let mut file = vec![0; size_of::<FileHeader>()];
        for section in in_file_order {
            let alignment = section.header.sh_addralign(LE).clamp(1, MAX_FILE_ALIGNMENT);
            section.header.sh_offset.set(LE, align(&mut file, alignment as usize));
            file.extend_from_slice(&section.contents);
        }
        self.header.e_shoff.set(LE, align(&mut file, 8));
        for section in &self.sections {
            file.extend_from_slice(pod::bytes_of(&section.header));
        }
        file[..size_of::<FileHeader>()].copy_from_slice(pod::bytes_of(&self.header));
        file
    }
}

fn has_contents(section: &SectionHeader) -> bool {
    !matches!(section.sh_type(LE), SHT_NULL | SHT_NOBITS)
}

/// Pads the file, and returns its new size.
fn align(file: &mut Vec<u8>, alignment: usize) -> u64 {
    file.resize(file.len().next_multiple_of(alignment), 0);
    file.len() as u64
}
