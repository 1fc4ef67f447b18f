//! Gives real names to an object that was compiled under placeholders.

use std::borrow::Cow;
use std::collections::HashMap;

use object::elf::SHT_SYMTAB;
use object::pod;
use object::read::elf::FileHeader as _;
use rmpv::Value;

use super::relocatable::Relocatable;
use crate::elf::{Elf, LE, Symbol, damaged};
use crate::{Error, Result, metadata};

/// Renames the symbols, sections and metadata strings of a relocatable object.
///
/// `rename` sees each of them whole, such as `NAME.kd` or `.rela.text.NAME`, and returns the new text, or `None`
/// to keep it. Names inside other sections, such as debug information, do not change.
pub fn rename(object: &[u8], rename: impl Fn(&str) -> Option<String>) -> Result<Vec<u8>> {
    let elf = Elf::parse(object)?;
    let mut output = Relocatable::new(&elf)?;

    // One name may be the tail of another in the old tables, so they cannot be patched.
    let mut names = StringTable::new(&rename);
    for section in &mut output.sections {
        let name = names.add(elf.name(&section.header)?)?;
        section.header.sh_name.set(LE, name);
    }
    let table = elf.symbols(SHT_SYMTAB)?;
    let mut symbols: Vec<Symbol> = table.symbols().to_vec();
    for symbol in &mut symbols {
        let name = names.add(table.symbol_name(LE, symbol).map_err(damaged)?)?;
        symbol.st_name.set(LE, name);
    }
    // LLVM has one table for both kinds of name. Where there are two, each gets all the names.
    output.replace(elf.header.shstrndx(LE, object).map_err(damaged)? as usize, &names.bytes)?;
    if !table.is_empty() {
        output.replace(table.string_section().0, &names.bytes)?;
        output.replace(table.section().0, pod::bytes_of_slice(&symbols))?;
    }

    let notes = metadata::rewrite(&elf, |document| rename_strings(document, &rename))?;
    for (index, contents) in notes {
        output.replace(index, contents)?;
    }
    Ok(output.write())
}

fn rename_strings(value: &mut Value, rename: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_strings(item, rename)),
        Value::Map(fields) => {
            for (key, value) in fields {
                rename_strings(key, rename);
                rename_strings(value, rename);
            }
        }
        _ => {
            if let Some(text) = value.as_str().and_then(rename) {
                *value = text.into();
            }
        }
    }
}

struct StringTable<'a, F> {
    rename: F,
    bytes: Vec<u8>,
    /// By old name.
    offsets: HashMap<&'a [u8], u32>,
}

impl<'a, F: Fn(&str) -> Option<String>> StringTable<'a, F> {
    fn new(rename: F) -> Self {
        Self { rename, bytes: vec![0], offsets: HashMap::from([(&[][..], 0)]) }
    }

    /// The offset of the new name for `old`.
    fn add(&mut self, old: &'a [u8]) -> Result<u32> {
        if let Some(&offset) = self.offsets.get(old) {
            return Ok(offset);
        }
        let renamed = str::from_utf8(old).ok().and_then(&self.rename);
        let new = renamed.map_or(Cow::Borrowed(old), |name| name.into_bytes().into());
        if new.is_empty() || new.contains(&0) {
            let old = String::from_utf8_lossy(old);
            return Err(Error::Unsupported(format!(
                "the new name for `{old}` is empty or holds a zero byte"
            )));
        }
        let offset = u32::try_from(self.bytes.len())
            .map_err(|_| Error::Unsupported("the new names exceed 4 GiB; split the object".into()))?;
        self.bytes.extend_from_slice(&new);
        self.bytes.push(0);
        self.offsets.insert(old, offset);
        Ok(offset)
    }
}
