//! The host side of a batch: gives each unit the module that it would have had alone.
//!
//! The batch's source puts a marker function and a marker variable before each unit. Clang emits an exported
//! definition as soon as it has read it, so the markers tell whose it is. Those before the first marker come from
//! the headers, and belong to every unit. Everything else goes to the units that reach it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    extract::{Extract, Naming},
    module::{Entity, Id, Kind, Module},
    start_up::{Initialiser, Registration, initialisers, register_function, registrations},
    write_output,
};
use crate::{Result, batch::RENAME_MARK};

/// Followed by `f` or `v`, and the number of the unit. The last pair follows the last unit.
pub(crate) const MARKER: &str = "wavekiln_marker_";

#[derive(Serialize, Deserialize)]
pub(crate) struct Unit {
    /// What its `main` is called in the batch.
    pub main: Option<String>,
    /// It declares templates `extern`, so that other units may hold what it calls.
    pub calls_others: bool,
    /// Its functions that the headers name too. That is safe only for ordinary exported ones.
    pub must_export: Vec<String>,
    /// Such a function in an anonymous namespace, which is never safe.
    pub hidden_overload: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Split {
    pub module: String,
    pub kernels: Vec<String>,
}

/// Why a unit has to be compiled alone.
type Refusal = String;

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Split(Vec<Result<Split, Refusal>>),
    /// These units may have changed what the others mean, so the batch must be compiled again without them.
    Intruders(Vec<(usize, Refusal)>),
}

struct Batch<'m, 't> {
    module: &'m Module<'t>,
    /// Of exported definitions. `None` for those from the headers.
    owners: HashMap<Id, Option<usize>>,
    initialisers: Vec<Initialiser<'t>>,
    register_globals: Option<Id>,
    registrations: Vec<Registration<'t>>,
    /// What `llvm.used` and `llvm.compiler.used` keep.
    kept: Vec<Id>,
    kept_by_all: Vec<Id>,
}

pub(super) fn split(module: &Module, units: &[Unit]) -> Result<Reply> {
    let refuse_all =
        |refusal: Refusal| Ok(Reply::Split(units.iter().map(|_| Err(refusal.clone())).collect()));
    let batch = match Batch::new(module, units.len()) {
        Ok(batch) => batch,
        Err(refusal) => return refuse_all(refusal),
    };
    let intruders = Vec::from_iter(
        units.iter().enumerate().filter_map(|(index, unit)| Some((index, batch.overload(index, unit)?))),
    );
    if !intruders.is_empty() {
        return Ok(Reply::Intruders(intruders));
    }
    let mut unclaimed: Vec<Id> =
        batch.initialisers.iter().filter_map(|initialiser| initialiser.only_with).collect();
    let mut splits = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        splits.push(match batch.reach(index, unit) {
            Ok((extract, foreign)) => {
                unclaimed.retain(|&variable| !extract.contains(variable));
                Ok(batch.write(index, unit, extract, &foreign)?)
            }
            Err(refusal) => Err(refusal),
        });
    }
    // A static member that exists only for what its initialiser does, as in self-registering types.
    match unclaimed.first() {
        Some(&id) => {
            refuse_all(format!("some source of the batch initialises `{}`", module.entity(id).symbol()))
        }
        None => Ok(Reply::Split(splits)),
    }
}

impl<'m, 't> Batch<'m, 't> {
    fn new(module: &'m Module<'t>, count: usize) -> Result<Self, Refusal> {
        let first_marker = module.global(&format!("{MARKER}v0")).ok_or("the compiler dropped a marker")?;
        let register_globals = module.global("__hip_register_globals");
        let lists = ["llvm.used", "llvm.compiler.used"].iter().filter_map(|list| module.global(list));
        let kept: Vec<_> =
            lists.flat_map(|list| module.targets(list)).filter(|&id| !is_cuid(module.entity(id))).collect();
        let first_function_marker = module.global(&format!("{MARKER}f0")).unwrap_or_default();
        let is_from_headers = |id: Id| {
            id < if module.entity(id).kind == Kind::Variable { first_marker } else { first_function_marker }
        };
        let initialisers = initialisers(module, first_marker);
        let is_initialised = |id| initialisers.iter().any(|initialiser| initialiser.only_with == Some(id));
        if let Some(&id) = kept.iter().find(|&&id| !is_from_headers(id) && !is_initialised(id)) {
            return Err(format!("the batch has `{}`, which is marked as used", module.entity(id).symbol()));
        }
        Ok(Self {
            module,
            owners: owners(module, count)?,
            kept_by_all: kept.iter().copied().filter(|&id| is_from_headers(id)).collect(),
            initialisers,
            register_globals,
            registrations: register_globals.map_or(Ok(Vec::new()), |id| registrations(module, id))?,
            kept,
        })
    }

    fn owned_by(&self, owner: Option<usize>) -> impl Iterator<Item = Id> {
        self.module.ids().filter(move |id| self.owners.get(id) == Some(&owner))
    }

    /// A call from another unit to an exported function shows in the IR. One to any other function does not.
    fn overload(&self, index: usize, unit: &Unit) -> Option<Refusal> {
        let symbols = Vec::from_iter(self.owned_by(Some(index)).map(|id| self.module.entity(id).symbol()));
        let is_exported = |name: &str| {
            symbols.iter().any(|symbol| *symbol == name || symbol.contains(&format!("{}{name}", name.len())))
        };
        let unexported = unit.must_export.iter().find(|name| !is_exported(name));
        let name = unit.hidden_overload.as_ref().or(unexported)?;
        Some(format!("its function `{name}` may be an overload of one in a header"))
    }

    /// What belongs in the unit's module, and the functions of other units that it calls.
    fn reach(&self, index: usize, unit: &Unit) -> Result<(Extract<'m, 't>, Vec<Id>), Refusal> {
        let module = self.module;
        let is_foreign =
            |id: Id| self.owners.get(&id).is_some_and(|owner| owner.is_some_and(|owner| owner != index));
        let mut extract = Extract::empty(module);
        let mut foreign = Vec::new();
        let mut add = |extract: &mut Extract, roots: Vec<Id>| {
            extract.add(roots, |id| {
                foreign.extend(is_foreign(id).then_some(id));
                !is_foreign(id) && Some(id) != self.register_globals
            });
        };
        add(&mut extract, self.owned_by(Some(index)).collect());
        if let Some(refusal) =
            extract.entities().find_map(|(id, entity)| refusal(entity, self.owners.contains_key(&id), unit))
        {
            return Err(refusal);
        }
        add(&mut extract, self.owned_by(None).chain(self.kept_by_all.iter().copied()).collect());

        let has_kernels =
            |extract: &Extract| self.registrations.iter().any(|call| extract.contains(call.handle));
        let wanted =
            |initialiser: &Initialiser, extract: &Extract| match module.entity(initialiser.function).symbol()
            {
                "__hip_module_ctor" => has_kernels(extract),
                _ => initialiser.only_with.is_none_or(|variable| extract.contains(variable)),
            };
        // One initialiser can reach the variable of another.
        while let Some(next) =
            self.initialisers.iter().find(|next| !extract.contains(next.function) && wanted(next, &extract))
        {
            add(&mut extract, vec![next.function]);
        }
        foreign.sort_unstable();
        foreign.dedup();
        if let Some(&id) =
            foreign.iter().find(|&&id| !unit.calls_others || module.entity(id).kind != Kind::Function)
        {
            return Err(format!(
                "it uses `{}`, which another source of the batch defines",
                module.entity(id).symbol()
            ));
        }
        Ok((extract, foreign))
    }

    fn write(&self, index: usize, unit: &Unit, mut extract: Extract, foreign: &[Id]) -> Result<Split> {
        let module = self.module;
        let registrations: Vec<_> =
            self.registrations.iter().filter(|call| extract.contains(call.handle)).collect();
        extract.add_module_parts();
        let rewritten: Vec<Id> = foreign
            .iter()
            .copied()
            .chain(self.register_globals.filter(|_| !registrations.is_empty()))
            .collect();
        extract.add(rewritten.iter().copied(), |_| false);
        extract.add(module.global("__hipRegisterFunction").filter(|_| !registrations.is_empty()), |_| true);
        let text = extract.text_with(Naming::Real, |id, text| {
            if Some(id) == self.register_globals {
                text.extend(register_function(module, &registrations).as_bytes());
            } else if foreign.contains(&id) {
                // Calls carry their own types and attributes, so any declaration will do.
                text.extend([b"declare void ", module.entity(id).name, b"()"].concat());
            }
            rewritten.contains(&id)
        });
        let mut text = String::from_utf8_lossy(&text).into_owned() + &self.lists(&extract);
        if let Some(main) = unit
            .main
            .as_ref()
            .and_then(|main| self.owned_by(Some(index)).find(|&id| is_main(module.entity(id), main)))
        {
            text = text.replace(&format!("@{}(", module.entity(main).symbol()), "@main(");
        }
        let kernels = registrations.iter().map(|call| call.name.to_owned()).collect();
        Ok(Split { module: write_output(text.as_bytes(), "ll")?, kernels })
    }

    /// The unit's own `llvm.global_ctors`, `llvm.global_dtors` and `llvm.used`.
    fn lists(&self, extract: &Extract) -> String {
        let list = |name: &[u8], element: &str, items: Vec<String>, section: &str| match items.len() {
            0 => String::new(),
            count => {
                let name = String::from_utf8_lossy(name);
                format!("{name} = appending global [{count} x {element}] [{}]{section}\n", items.join(", "))
            }
        };
        let mut text = String::new();
        for id in
            ["llvm.global_ctors", "llvm.global_dtors"].iter().filter_map(|name| self.module.global(name))
        {
            let included =
                self.initialisers.iter().filter(|entry| entry.list == id && extract.contains(entry.function));
            let items = included.map(|entry| format!("{{ i32, ptr, ptr }} {{ {} }}", entry.text)).collect();
            text += &list(self.module.entity(id).name, "{ i32, ptr, ptr }", items, "");
        }
        let kept = self
            .kept
            .iter()
            .filter(|&&id| extract.contains(id))
            .map(|&id| format!("ptr {}", String::from_utf8_lossy(self.module.entity(id).name)));
        text + &list(b"@llvm.used", "ptr", kept.collect(), ", section \"llvm.metadata\"")
    }
}

/// What, among the things that a unit's own code reaches, shows that the batch changed its meaning or might have.
fn refusal(entity: &Entity, is_exported: bool, unit: &Unit) -> Option<Refusal> {
    let symbol = entity.symbol();
    let renamed = entity.is_global()
        && symbol.contains(RENAME_MARK)
        && !unit.main.as_ref().is_some_and(|main| symbol.contains(main));
    if entity.is_mutable() && (entity.is_local() || renamed) {
        Some(format!("it uses the variable `{symbol}`, of which every file has its own"))
    } else if renamed && (is_exported || !entity.is_defined()) {
        Some("one of its own types is part of a name that the linker sees".to_owned())
    } else {
        super::renamed_in_string(entity)
    }
}

fn owners(module: &Module, count: usize) -> Result<HashMap<Id, Option<usize>>, Refusal> {
    let mut owners = HashMap::default();
    // Variables and functions are listed apart, each in the order of their creation.
    let mut current: HashMap<Kind, usize> = HashMap::default();
    let mut followers = Vec::new();
    for id in module.ids().filter(|&id| module.entity(id).is_exported() && !is_cuid(module.entity(id))) {
        let entity = module.entity(id);
        if let Some(number) =
            entity.symbol().strip_prefix(MARKER).and_then(|rest| rest.get(1..)?.parse().ok())
        {
            current.insert(entity.kind, number);
        } else if entity.has_keyword(&["alias", "ifunc"]) {
            followers.push(id);
        } else if current.get(&entity.kind) == Some(&count) {
            return Err(format!(
                "the batch defines `{}` for none of its sources in particular",
                entity.symbol()
            ));
        } else {
            owners.insert(id, current.get(&entity.kind).copied());
        }
    }
    for id in followers {
        let owner = module.targets(id).find_map(|target| owners.get(&target).copied());
        owners.insert(
            id,
            owner.ok_or_else(|| format!("the batch has the alias `{}`", module.entity(id).symbol()))?,
        );
    }
    Ok(owners)
}

fn is_cuid(entity: &Entity) -> bool {
    entity.name.starts_with(b"@__hip_cuid_")
}

fn is_main(entity: &Entity, renamed: &str) -> bool {
    entity.kind == Kind::Function && entity.symbol().starts_with(&format!("_Z{}{renamed}", renamed.len()))
}
