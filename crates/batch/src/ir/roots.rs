//! What a module must have whether or not anything uses it, and the checks that a unit's part of a merged one is its own.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{
    extract::{Extract, Selection},
    module::{Entity, Id, Kind, Module},
    renaming::{self, MARK},
};
use crate::way::{Cause, Reason, Rule};

const KEEPING_LISTS: [&str; 2] = ["llvm.used", "llvm.compiler.used"];
/// Named metadata that is the same whatever the source has.
const CONSTANT_METADATA: [&str; 5] =
    ["llvm.module.flags", "llvm.ident", "llvm.commandline", "llvm.errno.tbaa", "opencl.ocl.version"];

/// By symbol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roots {
    /// In the module's order, which is the order in which the optimiser visits them.
    pub(super) kernels: Vec<String>,
    pub(super) others: BTreeSet<String>,
    /// Each with the one of the [`KEEPING_LISTS`] that has it.
    pub(super) kept: BTreeSet<(String, String)>,
}

impl Roots {
    pub fn of_text(text: &[u8]) -> Self {
        Self::of(&Module::parse(text))
    }

    pub(super) fn of(module: &Module) -> Self {
        let mut roots = Self::default();
        for id in module.ids() {
            let (entity, symbol) = (module.entity(id), |id| module.entity(id).symbol().to_owned());
            if entity.kind == Kind::Variable && KEEPING_LISTS.contains(&entity.symbol()) {
                let kept = module.targets(id).filter(|&target| module.entity(target).is_global());
                roots.kept.extend(kept.map(|target| (symbol(id), symbol(target))));
            } else if entity.is_exported() && entity.is_kernel() {
                roots.kernels.push(symbol(id));
            } else if entity.is_exported() {
                roots.others.insert(symbol(id));
            }
        }
        roots
    }

    pub fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    fn symbols(&self) -> impl Iterator<Item = &String> {
        self.kernels.iter().chain(&self.others).chain(self.kept.iter().map(|(_, symbol)| symbol))
    }

    /// Leaves out the symbols that `find` does not know.
    pub(super) fn select(&self, module: &Module, find: impl Fn(&str) -> Option<Id>) -> Selection {
        let kept = self.kept.iter().filter_map(|(list, symbol)| module.global(list).zip(find(symbol)));
        Selection {
            roots: self.kernels.iter().chain(&self.others).filter_map(|symbol| find(symbol)).collect(),
            kept: kept.collect(),
        }
    }
}

/// The roots of a merged module, and whose they are.
pub(super) struct Ownership<'m, 't> {
    module: &'m Module<'t>,
    all: HashSet<Id>,
    /// By real symbol, and by the member that renamed it.
    by_symbol: HashMap<(String, Option<usize>), Id>,
}

impl<'m, 't> Ownership<'m, 't> {
    /// `members` are the roots that each has alone.
    pub fn new(module: &'m Module<'t>, members: &[Roots]) -> Result<Self, Reason> {
        let all = HashSet::from_iter(Roots::of(module).symbols().filter_map(|symbol| module.global(symbol)));
        let entry = |&id: &Id| {
            let symbol = module.entity(id).symbol();
            ((renaming::restored(symbol).into_owned(), renaming::owner(symbol)), id)
        };
        let ownership = Self { module, by_symbol: all.iter().map(entry).collect(), all };

        let mut claimed = HashSet::default();
        for (member, roots) in members.iter().enumerate() {
            claimed.extend(roots.symbols().filter_map(|symbol| ownership.find(member, symbol)));
        }
        let is_of_unknown_origin = |&id: &Id| {
            let entity = module.entity(id);
            match entity.kind {
                Kind::NamedMetadata => !CONSTANT_METADATA.contains(&entity.symbol()),
                // A list of start-up code has every member's, and a private name is only a number.
                _ if ownership.all.contains(&id) => {
                    !claimed.contains(&id) || entity.has_keyword(&["appending", "private"])
                }
                _ => false,
            }
        };
        if let Some(id) = module.ids().find(is_of_unknown_origin) {
            Rule::UnclaimedRoot.refuse(|reason| reason.about(module.entity(id).symbol()))?;
        }
        Ok(ownership)
    }

    fn find(&self, member: usize, symbol: &str) -> Option<Id> {
        [Some(member), None]
            .iter()
            .find_map(|&owner| self.by_symbol.get(&(symbol.to_owned(), owner)))
            .copied()
    }

    pub fn extract(&self, member: usize, roots: &Roots) -> Result<Extract<'m, 't>, Reason> {
        let module = self.module;
        if let Some(symbol) = roots.symbols().find(|symbol| self.find(member, symbol).is_none()) {
            return Err(Reason::from(Cause::Breaks(Rule::OwnRoots)).about(symbol));
        }
        let mut selection = roots.select(module, |symbol| self.find(member, symbol));
        if !Rule::OwnRoots.applies() {
            selection
                .roots
                .extend(module.ids().filter(|&id| self.all.contains(&id) && module.entity(id).is_kernel()));
        }
        let own = HashSet::from_iter(selection.ids());
        let extract = Extract::of(module, selection);
        for (id, entity) in extract.entities().filter(|(_, entity)| entity.is_global()) {
            if self.all.contains(&id) && !own.contains(&id) || is_numbered_by_the_file(entity) {
                Rule::ForeignReach.refuse(|reason| reason.about(entity.symbol()))?;
            }
            if let Some(text) = entity.string().filter(|text| text.contains(MARK)) {
                Rule::NameAsText.refuse(|reason| reason.about(&*renaming::restored(text)))?;
            }
        }
        Ok(extract)
    }
}

/// Clang counts the unnamed types of a whole translation unit.
fn is_numbered_by_the_file(entity: &Entity) -> bool {
    memchr::memmem::find(entity.name, b"$_").is_some()
}
