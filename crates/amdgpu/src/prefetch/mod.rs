//! Fills in the operands of `s_prefetch_inst_pc_rel`, which depend on where the compiler puts the code.
//!
//! Inline assembly leaves marker comments in the assembly text. [`annotate`] pairs them and appends a table, in which
//! the assembler works out the distances. [`sites`] reads that table from the object, and the linker drops it.
//! [`patch`] then writes the operands into the linked code object, because only there are the cache lines known.

mod functions;
mod markers;
mod region;
mod table;

use std::{collections::HashMap, fmt};

pub use markers::{annotate, has_markers};
pub use region::Operands;
pub use table::sites;

use self::functions::Function;
use crate::elf::{Elf, damaged};
use crate::{Error, Result, Target};

/// The bytes of a prefetch instruction.
const SIZE: usize = 8;

/// Whether the target has the instruction.
pub fn applies_to(target: &Target) -> bool {
    target.generation() == 12
}

/// One prefetch instruction, and what its markers ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub function: String,
    pub label: String,
    /// Bytes from the start of the function to the instruction.
    position: u64,
    /// Bytes from the instruction to its label's target. `None` if no label follows.
    distance: Option<i32>,
    request: Request,
    /// The instruction as it was assembled.
    placeholder: [u8; SIZE],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Request {
    is_backward: bool,
    /// In cache lines.
    offset: i32,
    lines: u8,
}

/// What became of a site.
#[derive(Clone, Debug)]
pub struct Patch {
    pub site: Site,
    pub operands: Operands,
}

/// Patches the sites in a linked code object. What they held before does not matter.
pub fn patch(code_object: &mut [u8], sites: Vec<Site>) -> Result<Vec<Patch>> {
    let places: HashMap<_, _> = functions::read(&Elf::parse(code_object)?)?
        .into_iter()
        .map(|function| (function.name.clone(), function))
        .collect();
    let mut patches = Vec::new();
    for site in sites {
        let refuse = |reason| error(&site.function, &site.label, reason);
        let function = places.get(&site.function).ok_or_else(|| {
            refuse("the linked code has no symbol for the function; link without stripping".to_owned())
        })?;
        let place =
            function.bytes_at(site.position, SIZE).ok_or_else(|| damaged("a function was cut short"))?;
        let operands = region::operands(&site, function.address, function.size());
        code_object[place].copy_from_slice(&operands.encode(site.placeholder).map_err(refuse)?);
        patches.push(Patch { site, operands });
    }
    Ok(patches)
}

/// Whether `code_object`, patched or not, holds just the functions of the relocatable `object`.
pub fn is_linked_from(code_object: &[u8], object: &[u8]) -> Result<bool> {
    let elf = Elf::parse(object)?;
    let sorted = |elf| -> Result<Vec<Function>> {
        let mut functions = functions::read(elf)?;
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(functions)
    };
    let (own, linked) = (sorted(&elf)?, sorted(&Elf::parse(code_object)?)?);
    let mut may_differ = functions::relocated(&elf)?;
    for site in sites(object)? {
        let function = own.iter().find(|function| function.name == site.function);
        may_differ.extend(
            function.and_then(|function| function.bytes_at(site.position, SIZE)).into_iter().flatten(),
        );
    }
    let is_same = |(own, linked): (&Function, &Function)| {
        let mut places = own.bytes.clone().zip(linked.bytes.clone());
        (&own.name, own.size()) == (&linked.name, linked.size())
            && places.all(|(a, b)| object[a] == code_object[b] || may_differ.contains(&a))
    };
    Ok(own.len() == linked.len() && own.iter().zip(&linked).all(is_same))
}

impl Patch {
    /// For a site that does not prefetch what its author meant.
    pub fn warning(&self) -> Option<String> {
        let Site { function, label, distance, .. } = &self.site;
        let reason = match (distance, self.operands) {
            (None, _) => "no label of that name follows, so it prefetches the code after itself",
            (_, Operands::Unpatched) => "its region starts before the prefetch, so it is left unpatched",
            _ => return None,
        };
        Some(format!("prefetch `{label}` in `{function}`: {reason}"))
    }
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Site { function, label, position, request, .. } = &self.site;
        write!(f, "{function}+{position:#x} label={label} ")?;
        match self.operands {
            Operands::Lines { offset, count } if count == request.lines => {
                write!(f, "offset={offset} lines={count}")
            }
            Operands::Lines { offset, count } => {
                write!(f, "offset={offset} lines={count} (clamped from {})", request.lines)
            }
            Operands::Nothing => write!(f, "lines=0 (clamped from {}, now s_nop)", request.lines),
            Operands::Unpatched => write!(f, "offset=0 lines={} (unpatched)", request.lines),
        }
    }
}

fn error(function: &str, label: &str, reason: String) -> Error {
    Error::Prefetch { function: function.to_owned(), label: label.to_owned(), reason }
}
