//! The device side of a batch: whose kernels are whose, and which units it cannot vouch for.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{
    extract::Extract,
    module::{Id, Module},
    twins::{Shared, share},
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
