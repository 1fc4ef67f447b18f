//! Replaces a placeholder in an object's debug information.

use memchr::memmem;

use super::relocatable::Relocatable;
use crate::{Error, Result, elf::Elf};

const SECTIONS: [&[u8]; 2] = [b".debug_str", b".debug_line_str"];

/// Overwrites the string `old` with `new`, which is no longer. Zeros fill the rest, so every offset stays valid.
pub fn shorten_debug_string(object: &[u8], old: &str, new: &str) -> Result<Vec<u8>> {
    if new.len() > old.len() {
        return Err(Error::Unsupported(format!(
            "`{new}` is too long for its place in the debug information"
        )));
    }
    let elf = Elf::parse(object)?;
    let mut output = Relocatable::new(&elf)?;
    let terminated = format!("{old}\0");
    for (index, section) in elf.sections.enumerate() {
        if SECTIONS.contains(&elf.name(section)?) {
            let original = elf.contents(section)?;
            let mut contents = original.to_vec();
            for start in memmem::find_iter(original, &terminated) {
                contents[start..start + old.len()].fill(0);
                contents[start..start + new.len()].copy_from_slice(new.as_bytes());
            }
            output.replace(index.0, contents)?;
        }
    }
    Ok(output.write())
}
