//! The ELF note in which a code object describes its kernels, as a MessagePack map.

use object::elf::SHT_NOTE;
use object::read::elf::SectionHeader as _;
use rmpv::Value;

use crate::elf::{self, Elf, LE, SectionHeader};
use crate::{Error, Result};

pub(crate) const KERNELS: &str = "amdhsa.kernels";

const OWNER: &[u8] = b"AMDGPU";
const NT_AMDGPU_METADATA: u32 = 32;
/// Far more than real metadata needs, and little enough for any stack.
const MAX_DEPTH: usize = 64;

/// Every metadata note in the file. A linker leaves one for each of its inputs.
pub(crate) fn read(elf: &Elf) -> Result<Vec<Value>> {
    let mut documents = Vec::new();
    for section in note_sections(elf).map(|(_, section)| section) {
        for note in notes(elf, section)?.iter().filter(|note| note.is_metadata()) {
            documents.push(decode(note.contents)?);
        }
    }
    Ok(documents)
}

/// Edits each metadata note, and returns the new contents of the note sections by index.
pub(crate) fn rewrite(elf: &Elf, mut edit: impl FnMut(&mut Value)) -> Result<Vec<(usize, Vec<u8>)>> {
    let mut sections = Vec::new();
    for (index, section) in note_sections(elf) {
        let alignment = if section.sh_addralign(LE) == 8 { 8 } else { 4 };
        let mut contents = Vec::new();
        for note in notes(elf, section)? {
            if !note.is_metadata() {
                note.write(&mut contents, alignment);
            } else {
                let mut document = decode(note.contents)?;
                edit(&mut document);
                Note { contents: &encode(&document), ..note }.write(&mut contents, alignment);
            }
        }
        sections.push((index, contents));
    }
    Ok(sections)
}

pub(crate) fn field<'a>(map: &'a Value, key: &str) -> Option<&'a Value> {
    map.as_map()?.iter().find(|(name, _)| name.as_str() == Some(key)).map(|(_, value)| value)
}

/// The items of a list in `map`. An absent list is empty.
pub(crate) fn list<'a>(map: &'a Value, key: &str) -> Result<&'a [Value]> {
    match field(map, key) {
        None => Ok(&[]),
        Some(Value::Array(items)) => Ok(items),
        Some(_) => Err(damaged(format!("`{key}` is not a list"))),
    }
}

pub(crate) fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).expect("writing to a vector cannot fail");
    bytes
}

pub(crate) fn damaged(reason: impl ToString) -> Error {
    Error::damaged("code object metadata", reason)
}

fn decode(mut bytes: &[u8]) -> Result<Value> {
    let document = rmpv::decode::read_value_with_max_depth(&mut bytes, MAX_DEPTH).map_err(damaged)?;
    if document.is_map() { Ok(document) } else { Err(damaged("it is not a map")) }
}

struct Note<'a> {
    /// With its terminating zero.
    owner: &'a [u8],
    kind: u32,
    contents: &'a [u8],
}

impl Note<'_> {
    fn is_metadata(&self) -> bool {
        self.kind == NT_AMDGPU_METADATA && self.owner.strip_suffix(&[0]) == Some(OWNER)
    }

    fn write(&self, section: &mut Vec<u8>, alignment: usize) {
        for field in [self.owner.len() as u32, self.contents.len() as u32, self.kind] {
            section.extend(field.to_le_bytes());
        }
        for part in [self.owner, self.contents] {
            section.extend_from_slice(part);
            section.resize(section.len().next_multiple_of(alignment), 0);
        }
    }
}

fn note_sections<'a>(elf: &Elf<'a>) -> impl Iterator<Item = (usize, &'a SectionHeader)> {
    elf.sections.iter().enumerate().filter(|(_, section)| section.sh_type(LE) == SHT_NOTE)
}

fn notes<'a>(elf: &Elf<'a>, section: &SectionHeader) -> Result<Vec<Note<'a>>> {
    let notes = section.notes(LE, elf.bytes).map_err(elf::damaged)?.into_iter().flatten();
    notes
        .map(|note| {
            let note = note.map_err(elf::damaged)?;
            Ok(Note { owner: note.name_bytes(), kind: note.n_type(LE), contents: note.desc() })
        })
        .collect()
}
