//! Finds the kernels that differ only in their names, and writes the modules for shared optimisers with one of each.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{
    extract::{Extract, Naming, Shapes},
    families::{Family, Templates, families, template_of},
    module::{Id, Kind, Module},
    names::Names,
    pieces::{Plan, with_symbols},
    write_output,
};
use crate::Result;

#[derive(Serialize, Deserialize)]
pub(crate) struct Shared {
    /// One family: one of each set of its twins, with all that they call.
    pub modules: Vec<(String, Plan)>,
    /// Kernels to optimise alone as well, for comparison.
    pub samples: Vec<(String, Plan)>,
}

/// About a minute of optimising. A larger family is cut into parts that run side by side.
const FUNCTIONS_PER_MODULE: usize = 40_000;

/// A kernel with its twins.
struct Twins<'t> {
    templates: Templates<'t>,
    /// For each twin, its parts that will have symbols, in the order of the walk: the kernel itself first.
    parts: Vec<Vec<Id>>,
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

pub(super) fn share(module: &Module, units: Vec<&[Id]>) -> Result<Vec<Shared>> {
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
