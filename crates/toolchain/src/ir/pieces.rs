//! Cuts a module of device code into pieces for the back end: a whole unit, or one optimised kernel.

use engine::Digest;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    extract::{Extract, Naming},
    module::{Id, Kind, Module},
    names::Names,
    write_output,
};
use crate::Result;

/// For each kernel: its name, its twin's placeholder in the shared module, and its own names for that twin's parts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan(pub(super) Vec<(String, String, Names)>);

impl Plan {
    pub fn first_kernel(&self) -> Option<&str> {
        self.0.first().map(|(name, ..)| name.as_str())
    }
}

/// What came out of an optimiser.
#[derive(Serialize, Deserialize)]
pub(crate) struct Optimised {
    /// Each with its name and the digest of its instructions.
    pub kernels: Vec<(String, Piece, Digest)>,
    pub whole: Option<String>,
}

/// A module for the back end, and the file with its [`Names`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub module: String,
    pub names: String,
}

/// What will have a symbol once `kernel` has been optimised, if that leaves no call.
pub(super) fn with_symbols(extract: &Extract, kernel: Id) -> Vec<Id> {
    let variables = extract
        .entities()
        .filter(|(_, entity)| entity.kind == Kind::Variable && !entity.has_keyword(&["private"]));
    [kernel].into_iter().chain(variables.map(|(id, _)| id)).collect()
}

/// A piece for each kernel that came out of an optimiser with everything inlined. A function that is still called may
/// have been shaped by its other callers. If a kernel is left out and the `whole` text is given, that is returned instead.
pub(super) fn split_optimised(module: &Module, plan: &Plan, whole: Option<&[u8]>) -> Result<Optimised> {
    let mut pieces = Vec::new();
    for (name, twin, real) in &plan.0 {
        let Some(kernel) = module.global(twin) else { continue };
        let extract = Extract::of(module, &[kernel]);
        if !extract
            .entities()
            .any(|(id, entity)| id != kernel && entity.kind == Kind::Function && entity.is_defined())
        {
            let names = extract
                .names()
                .0
                .into_iter()
                .map(|(placeholder, shared)| (placeholder, real.restore(&shared)));
            let text = extract.text(Naming::Placeholders);
            let piece = piece(&text, &Names(names.collect()))?;
            pieces.push((name.clone(), piece, instructions(&text)));
        }
    }
    Ok(match whole.filter(|_| pieces.len() < plan.0.len()) {
        Some(text) => Optimised { kernels: Vec::new(), whole: Some(write_output(text, "ll")?) },
        None => Optimised { kernels: pieces, whole: None },
    })
}

/// A piece for each list of kernels, as the front end would have written it for that unit alone.
pub(super) fn split_units(module: &Module, units: &[Vec<String>]) -> Result<Vec<(Piece, Plan)>> {
    let split = |names: &Vec<String>| {
        let mut kernels: Vec<_> = names.iter().filter_map(|name| module.global(name)).collect();
        kernels.sort_unstable();
        let extract = Extract::of(module, &kernels);
        let symbol = |id: Id| module.entity(id).symbol().to_owned();
        let planned = |&kernel: &Id| {
            let names = with_symbols(&extract, kernel)
                .into_iter()
                .filter_map(|id| Some((extract.placeholder(id)?, symbol(id))));
            (symbol(kernel), extract.placeholder(kernel).unwrap_or_default(), Names(names.collect()))
        };
        Ok((
            piece(&extract.text(Naming::Placeholders), &extract.names())?,
            Plan(kernels.iter().map(planned).collect()),
        ))
    };
    units.iter().map(split).collect()
}

fn piece(text: &[u8], names: &Names) -> Result<Piece> {
    Ok(Piece { module: write_output(text, "ll")?, names: write_output(&serde_json::to_vec(names)?, "json")? })
}

/// A digest of a module's instructions, without the names of values, the attributes and the metadata.
///
/// Promises against overflow are left out too. CK's convolutions lose one in company, and keep their machine code.
fn instructions(module: &[u8]) -> Digest {
    let text = String::from_utf8_lossy(module);
    let body =
        text.lines().skip_while(|line| !line.starts_with("define ")).skip(1).take_while(|line| *line != "}");
    let (mut numbers, mut normal) = (HashMap::default(), String::new());
    for line in body.filter(|line| !line.starts_with("  uselistorder")) {
        let line = line.split(", !").next().unwrap_or(line);
        for word in line
            .split([' ', ',', '(', ')', '[', ']'])
            .filter(|word| !["", "nsw", "nuw"].contains(word) && !word.starts_with(['#', '!']))
        {
            let next = numbers.len();
            match word.strip_prefix('%').or(word.strip_suffix(':')) {
                Some(name) => normal += &format!("%{} ", numbers.entry(name).or_insert(next)),
                None => normal.extend([word, " "]),
            }
        }
    }
    Digest::of(normal)
}
