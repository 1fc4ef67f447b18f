//! The device side of a batch: which kernels are twins, and the modules for the optimiser and the back end.

use engine::Digest;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{
    extract::{Extract, Naming, Shapes},
    families::{Family, Templates, families, template_of},
    module::{Id, Kind, Module},
    names::Names,
    write_output,
};
use crate::{Result, batch::RENAME_MARK};

#[derive(Serialize, Deserialize)]
pub(crate) struct PlanRequest {
    /// The kernels that each unit's host code registers.
    pub units: Vec<Vec<String>>,
    /// Also write the modules for shared optimisers.
    pub share: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PlanReply {
    /// For each unit, its kernels on this target, or why it cannot be built from this batch.
    pub units: Vec<Result<Vec<String>, String>>,
    pub shared: Vec<Shared>,
    /// There are kernels that no unit registers. The first unit has them.
    pub has_strays: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Shared {
    /// One family: one of each set of its twins, with all that they call.
    pub modules: Vec<(String, Plan)>,
    /// Kernels to optimise alone as well, for comparison.
    pub samples: Vec<(String, Plan)>,
}

/// For each kernel: its name, its twin's placeholder in the shared module, and its own names for that twin's parts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan(Vec<(String, String, Names)>);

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

pub(super) fn plan(module: &Module, request: &PlanRequest) -> Result<PlanReply> {
    let mut units: Vec<Vec<Id>> = request
        .units
        .iter()
        .map(|names| names.iter().filter_map(|name| module.global(name)).collect())
        .collect();
    // Host code that is never emitted can still instantiate a kernel. The first unit keeps those.
    let registered: HashSet<Id> = units.iter().flatten().copied().collect();
    let strays =
        Vec::from_iter(module.ids().filter(|id| module.entity(*id).is_kernel() && !registered.contains(id)));
    if let Some(first) = units.first_mut() {
        first.extend(&strays);
    }
    let verdicts: Vec<_> = units.iter().map(|kernels| refusal(module, kernels)).collect();
    let accepted =
        units.iter().zip(&verdicts).filter(|(_, refusal)| refusal.is_none()).map(|(unit, _)| &unit[..]);
    let shared = if request.share { share(module, accepted.collect())? } else { Vec::new() };
    let symbols = |kernels: &[Id]| kernels.iter().map(|&id| module.entity(id).symbol().to_owned()).collect();
    Ok(PlanReply {
        units: units
            .iter()
            .zip(verdicts)
            .map(|(kernels, refusal)| refusal.map_or(Ok(symbols(kernels)), Err))
            .collect(),
        shared,
        has_strays: !strays.is_empty(),
    })
}

fn refusal(module: &Module, kernels: &[Id]) -> Option<String> {
    let lists = ["llvm.used", "llvm.compiler.used", "llvm.global_ctors", "llvm.global_dtors"];
    let kept = lists.iter().filter_map(|list| module.global(list)).flat_map(|list| module.targets(list));
    if let Some(entity) =
        kept.map(|id| module.entity(id)).find(|entity| !entity.symbol().starts_with("__hip_cuid_"))
    {
        return Some(format!("every file keeps its own `{}` on the device", entity.symbol()));
    }
    Extract::of(module, kernels).entities().find_map(|(_, entity)| {
        let symbol = entity.symbol();
        if entity.is_mutable() && !entity.is_lds() {
            Some(format!("it uses the device variable `{symbol}`, of which every file has its own"))
        } else if entity.is_kernel() && (symbol.contains(RENAME_MARK) || symbol.contains("$_")) {
            Some("the name of one of its kernels depends on the file".to_owned())
        } else {
            super::renamed_in_string(entity)
        }
    })
}

/// About a minute of optimising. A larger family is cut into parts that run side by side.
const FUNCTIONS_PER_MODULE: usize = 40_000;

/// A kernel with its twins.
struct Twins<'t> {
    templates: Templates<'t>,
    /// For each twin, its parts that will have symbols, in the order of the walk: the kernel itself first.
    parts: Vec<Vec<Id>>,
}

/// What will have a symbol once `kernel` has been optimised, if that leaves no call.
fn with_symbols(extract: &Extract, kernel: Id) -> Vec<Id> {
    let variables = extract
        .entities()
        .filter(|(_, entity)| entity.kind == Kind::Variable && !entity.has_keyword(&["private"]));
    [kernel].into_iter().chain(variables.map(|(id, _)| id)).collect()
}

fn find_twins<'t>(module: &Module<'t>, kernels: &[Id]) -> Vec<Twins<'t>> {
    let (mut shapes, mut places, mut all) = (Shapes::new(module), HashMap::default(), Vec::new());
    for &kernel in kernels {
        let extract = Extract::of(module, &[kernel]);
        let place = *places.entry(extract.fingerprint(&mut shapes)).or_insert_with(|| {
            let functions = extract
                .entities()
                .filter(|(id, entity)| *id != kernel && entity.kind == Kind::Function && entity.is_defined());
            all.push(Twins {
                templates: functions.map(|(_, entity)| template_of(entity.symbol())).collect(),
                parts: Vec::new(),
            });
            all.len() - 1
        });
        all[place].parts.push(with_symbols(&extract, kernel));
    }
    all
}

/// A unit with a kernel in no family is optimised by itself, so its other kernels are left out too.
fn find_families<'t>(module: &Module<'t>, mut units: Vec<&[Id]>) -> (Vec<Twins<'t>>, Vec<Family>) {
    let mut seen = HashSet::default();
    let mut all =
        find_twins(module, &Vec::from_iter(units.concat().into_iter().filter(|&id| seen.insert(id))));
    loop {
        let found = families(&Vec::from_iter(all.iter().map(|twins| twins.templates.clone())));
        let members = found.iter().flat_map(|family| &family.members);
        let covered = HashSet::from_iter(members.flat_map(|&index| &all[index].parts).map(|parts| parts[0]));
        let before = units.len();
        units.retain(|unit| unit.iter().all(|kernel| covered.contains(kernel)));
        if units.len() == before {
            return (all, found);
        }
        let wanted = HashSet::from_iter(units.concat());
        all.iter_mut().for_each(|twins| twins.parts.retain(|parts| wanted.contains(&parts[0])));
        all.retain(|twins| !twins.parts.is_empty());
    }
}

fn share(module: &Module, units: Vec<&[Id]>) -> Result<Vec<Shared>> {
    let (all, families) = find_families(module, units);
    let symbol = |id: Id| module.entity(id).symbol().to_owned();
    let first = |index: &usize| all[*index].parts[0][0];
    let whole = |members: &[usize]| Extract::of(module, &Vec::from_iter(members.iter().map(first)));
    let part = |members: &[usize]| {
        let (shared, mut plan) = (whole(members), Vec::new());
        for twins in members.iter().map(|&index| &all[index].parts) {
            for own in twins {
                let names = twins[0]
                    .iter()
                    .zip(own)
                    .filter_map(|(&first, &own)| Some((shared.placeholder(first)?, symbol(own))));
                plan.push((
                    symbol(own[0]),
                    shared.placeholder(twins[0][0]).unwrap_or_default(),
                    Names(names.collect()),
                ));
            }
        }
        Ok((write_output(&shared.text(Naming::Placeholders), "ll")?, Plan(plan)))
    };
    let share = |Family { members, samples }| {
        let functions =
            whole(&members).entities().filter(|(_, entity)| entity.kind == Kind::Function).count();
        let parts =
            members.chunks(members.len().div_ceil(functions.div_ceil(FUNCTIONS_PER_MODULE))).map(part);
        Ok(Shared {
            modules: parts.collect::<Result<_>>()?,
            samples: samples.chunks(1).map(part).collect::<Result<_>>()?,
        })
    };
    families.into_iter().map(share).collect()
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
