//! Takes some roots out of a module, with all that they refer to, and writes them in a canonical order.
//!
//! The order is the one in which clang creates functions: everything that a function names comes next, and then each
//! of those is visited in turn. It depends on neither the rest of the module nor any mangled name. So a unit's text is
//! the same from a merged module as from its own, and twins have the same text.

use std::{borrow::Cow, collections::BTreeMap, io::Write};

use super::{
    module::{Entity, Id, Kind, Module},
    names::{PREFIX, placeholder},
    renaming::restored,
};

#[derive(Clone, Default)]
pub(super) struct Selection {
    pub roots: Vec<Id>,
    /// Lists such as `llvm.used`, each with one of the elements that it keeps.
    pub kept: Vec<(Id, Id)>,
}

impl Selection {
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.roots.iter().copied().chain(self.kept.iter().map(|&(_, element)| element))
    }
}

pub(super) struct Extract<'m, 't> {
    module: &'m Module<'t>,
    pub selection: Selection,
    /// Everything reached, in the order of the walk.
    order: Vec<Id>,
    /// For each entity of the module, one more than its place in `order`, or zero.
    places: Vec<u32>,
    /// By place, the name of each entity that does not keep its own.
    placeholders: Vec<Option<String>>,
}

impl<'m, 't> Extract<'m, 't> {
    pub fn of(module: &'m Module<'t>, selection: Selection) -> Self {
        let (order, placeholders) = Default::default();
        let places = vec![0; module.entities.len()];
        let mut extract = Self { module, selection: selection.clone(), order, places, placeholders };
        // Clang emits a function that is no template as soon as it has read it, and its callees only at the end.
        let (mut is_early, mut pending) = (true, Vec::new());
        for root in selection.ids() {
            is_early &= module.own_comdat(root).is_none();
            if !is_early {
                extract.walk(std::mem::take(&mut pending));
            }
            if extract.visit(root) {
                pending.extend(extract.visit_targets(root));
            }
        }
        extract.walk(pending);
        for id in module.ids() {
            let entity = module.entity(id);
            if (entity.kind == Kind::NamedMetadata || is_numbered_type(entity)) && extract.visit(id) {
                extract.walk(vec![id]);
            }
        }
        extract.name_entities();
        extract
    }

    fn walk(&mut self, mut pending: Vec<Id>) {
        pending.reverse();
        while let Some(id) = pending.pop() {
            pending.extend(self.visit_targets(id).into_iter().rev());
        }
    }

    /// Returns the targets that are new.
    fn visit_targets(&mut self, id: Id) -> Vec<Id> {
        let module = self.module;
        let members = module.members.get(&id).into_iter().flatten().copied();
        module.targets(id).chain(members).filter(|&target| self.visit(target)).collect()
    }

    /// Returns whether `id` is new.
    fn visit(&mut self, id: Id) -> bool {
        let is_new = self.places[id as usize] == 0;
        if is_new {
            self.order.push(id);
            self.places[id as usize] = self.order.len() as u32;
        }
        is_new
    }

    fn name_entities(&mut self) {
        let (mut counts, mut ranked) = (BTreeMap::<Kind, u32>::new(), Vec::new());
        for (place, &id) in self.order.iter().enumerate() {
            let entity = self.module.entity(id);
            let kind = if entity.is_global() { Kind::Function } else { entity.kind };
            let number = *counts.entry(kind).and_modify(|count| *count += 1).or_default();
            self.placeholders.push(match kind {
                Kind::Attributes => Some(format!("#{number}")),
                Kind::Metadata => Some(format!("!{number}")),
                Kind::MangledString => Some(format!("!\"{PREFIX}m{number}\"")),
                Kind::Type if !is_numbered_type(entity) => Some(format!("%{PREFIX}t{number}")),
                Kind::Function if gets_placeholder(entity) => {
                    if entity.is_lds() || entity.is_kernel() {
                        ranked.push((restored(entity.symbol()), place));
                    }
                    Some(format!("@{}", placeholder('g', number)))
                }
                _ => None,
            });
        }
        // The back end sorts LDS variables and kernels by name, and their placeholders must sort alike.
        ranked.sort();
        for (rank, (_, place)) in (0..).zip(ranked) {
            self.placeholders[place] = Some(format!("@{}", placeholder('s', rank)));
        }
    }

    pub fn entities(&self) -> impl Iterator<Item = (Id, &'m Entity<'t>)> {
        self.order.iter().map(|&id| (id, self.module.entity(id)))
    }

    fn placeholder(&self, id: Id) -> Option<&str> {
        self.placeholders[self.places[id as usize].checked_sub(1)? as usize].as_deref()
    }

    /// The symbol of a function or variable in the text.
    pub fn symbol(&self, id: Id) -> Cow<'_, str> {
        self.placeholder(id)
            .map_or_else(|| restored(self.module.entity(id).symbol()), |name| name[1..].into())
    }

    /// For [`super::Names`]: each placeholder that can reach a symbol table, with what `name` calls it.
    pub fn names<'n>(&self, ids: impl Iterator<Item = Id>, name: impl Fn(Id) -> Cow<'n, str>) -> String {
        let mut lines = String::new();
        for id in ids {
            let entity = self.module.entity(id);
            if let Some(placeholder) = self.placeholder(id)
                && entity.is_global()
                && !entity.has_keyword(&["private"])
            {
                lines.extend([&placeholder[1..], " ", &name(id), "\n"]);
            }
        }
        lines
    }

    pub fn real_names(&self) -> String {
        self.names(self.order.iter().copied(), |id| restored(self.module.entity(id).symbol()))
    }

    pub fn text(&self) -> Vec<u8> {
        let module = self.module;
        let mut order = self.order.clone();
        // Numbered types must keep their sequence.
        order.sort_by_key(|&id| (module.entity(id).kind, is_numbered_type(module.entity(id)).then_some(id)));
        let mut text = b"source_filename = \"wavekiln\"\n".to_vec();
        module.header.iter().for_each(|line| text.extend([*line, b"\n"].concat()));
        for id in order.into_iter().filter(|&id| module.entity(id).kind != Kind::MangledString) {
            let (source, mut at) = (module.entity(id).text, 0);
            for reference in module.references(id).iter().filter(|reference| reference.end > 0) {
                text.extend(&source[at..reference.start as usize]);
                reference.target.into_iter().for_each(|target| self.write_name(&mut text, target));
                at = reference.end as usize;
            }
            text.extend(&source[at..]);
            text.push(b'\n');
        }
        for list in self.selection.kept.chunk_by(|a, b| a.0 == b.0) {
            self.write_list(&mut text, list);
        }
        text
    }

    fn write_name(&self, text: &mut Vec<u8>, id: Id) {
        let (module, entity) = (self.module, self.module.entity(id));
        if let Some(placeholder) = self.placeholder(id) {
            return text.extend(placeholder.as_bytes());
        }
        let mut members = module.members.get(&id).into_iter().flatten();
        match members.find(|&&member| module.own_comdat(member) == Some(id)) {
            Some(&owner) => {
                let sigil = text.len();
                self.write_name(text, owner);
                text[sigil] = b'$';
            }
            None => text.extend(restored(&String::from_utf8_lossy(entity.name)).as_bytes()),
        }
    }

    /// Writes the list of `kept` with only those elements, each of which is a pointer that may be cast.
    fn write_list(&self, text: &mut Vec<u8>, kept: &[(Id, Id)]) {
        let (list, source) = (kept[0].0, self.module.entity(kept[0].0).text);
        let is_separator = |byte: &u8| b"[,]".contains(byte);
        let declaration = source.split(is_separator).next().unwrap_or_default();
        text.extend(declaration);
        // Writing to a vector cannot fail.
        let _ = write!(text, "[{} x ptr] [", kept.len());
        let references = self.module.references(list);
        let elements = kept
            .iter()
            .filter_map(|&(_, id)| Some((id, references.iter().find(|it| it.target == Some(id))?)));
        for (number, (id, reference)) in elements.enumerate() {
            text.extend((number > 0).then_some(b','));
            let before = source[..reference.start as usize].rsplit(is_separator).next().unwrap_or_default();
            text.extend(before.trim_ascii_start());
            self.write_name(text, id);
            text.extend(source[reference.end as usize..].split(is_separator).next().unwrap_or_default());
        }
        text.extend(b"], section \"llvm.metadata\"\n");
    }
}

fn is_numbered_type(entity: &Entity) -> bool {
    matches!(entity.name, [b'%', b'0'..=b'9', ..])
}

/// LLVM recognises library functions and control variables by name, but none with a name that C++ nests.
fn gets_placeholder(entity: &Entity) -> bool {
    let symbol = restored(entity.symbol());
    let is_nested = ["_ZN", "_ZZ", "_ZL", PREFIX].iter().any(|prefix| symbol.starts_with(prefix));
    let is_long = symbol.starts_with("_Z") && symbol.len() > 64;
    entity.is_defined()
        && (entity.has_keyword(&["private"])
            || !symbol.contains('\\') && (is_nested || is_long || entity.is_kernel() || entity.is_lds()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MODULE: &str = r#"; ModuleID = 'x'
target triple = "amdgcn-amd-amdhsa"
%struct.A = type { i32 }
%"struct.ns::B" = type { i32 }
$_ZN1a1kEv = comdat any
$_ZN1b1kEv = comdat any
@_ZZ1aE1z = linkonce_odr addrspace(3) global i32 undef
@_ZZ1aE1y = linkonce_odr addrspace(3) global i32 undef
@_ZZ1bE1z = linkonce_odr addrspace(3) global i32 undef
@_ZZ1bE1y = linkonce_odr addrspace(3) global i32 undef
@0 = private constant [4 x i8] c"@0;\00"
define amdgpu_kernel void @_ZN1a1kEv() #1 comdat {
  %1 = alloca %struct.A, !tbaa !1 ; comment
  call void @sink(ptr addrspace(3) @_ZZ1aE1z, ptr addrspace(3) @_ZZ1aE1y, ptr @0)
  ret void
  uselistorder ptr %1, { 1, 0 }
  uselistorder ptr @sink, { 1, 0 }
}
declare void @sink(...) #0
define amdgpu_kernel void @_ZN1b1kEv() #1 comdat {
  %1 = alloca %"struct.ns::B", !tbaa !2 ; another
  call void @sink(ptr addrspace(3) @_ZZ1bE1z, ptr addrspace(3) @_ZZ1bE1y, ptr @0)
  ret void
  uselistorder ptr %1, { 1, 0 }
}
define amdgpu_kernel void @_ZN1c1kEv() #1 comdat($_ZN1b1kEv) {
  ret void
}
attributes #0 = { nounwind }
attributes #1 = { "a"="b" }
!1 = !{!"_ZTS1A"}
!2 = !{!"_ZTSN2ns1BE"}
"#;

    fn kernel(text: &str, name: &str) -> String {
        let module = Module::parse(text.as_bytes());
        let selection = Selection { roots: vec![module.global(name).unwrap()], kept: Vec::new() };
        String::from_utf8(Extract::of(&module, selection).text()).unwrap()
    }

    #[test]
    fn a_kernel_is_written_without_its_names() {
        let expected = r#"source_filename = "wavekiln"
target triple = "amdgcn-amd-amdhsa"
%wk.t0 = type { i32 }
$wk.s0000000 = comdat any
@wk.s0000002 = linkonce_odr addrspace(3) global i32 undef
@wk.s0000001 = linkonce_odr addrspace(3) global i32 undef
@wk.g0000004 = private constant [4 x i8] c"@0;\00"
define amdgpu_kernel void @wk.s0000000() #0 comdat {
  %1 = alloca %wk.t0, !tbaa !0 
  call void @sink(ptr addrspace(3) @wk.s0000002, ptr addrspace(3) @wk.s0000001, ptr @wk.g0000004)
  ret void
  uselistorder ptr %1, { 1, 0 }
}
declare void @sink(...) #1
attributes #0 = { "a"="b" }
attributes #1 = { nounwind }
!0 = !{!"wk.m0"}
"#;
        assert_eq!(kernel(MODULE, "_ZN1a1kEv"), expected);
    }

    #[test]
    fn twins_differ_in_nothing_but_names() {
        let apart = MODULE.replace(" comdat($_ZN1b1kEv)", "");
        assert_eq!(kernel(&apart, "_ZN1a1kEv"), kernel(&apart, "_ZN1b1kEv"));
        let another_lds_order = apart.replace("_ZZ1bE1z", "_ZZ1bE1a");
        let another_type = apart.replace("B\" = type { i32", "B\" = type { i64");
        for changed in [another_lds_order, another_type] {
            assert_ne!(kernel(&changed, "_ZN1a1kEv"), kernel(&changed, "_ZN1b1kEv"));
        }
    }

    #[test]
    fn a_comdat_is_taken_whole() {
        assert_eq!(kernel(MODULE, "_ZN1b1kEv").matches("define ").count(), 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn damaged_text_never_panics(start in 0..MODULE.len(), length in 0..40usize, filler in "[@%$#!\";\n a0]{0,4}") {
            let text = [&MODULE[..start], &filler, &MODULE[(start + length).min(MODULE.len())..]].concat();
            let module = Module::parse(text.as_bytes());
            let extract = Extract::of(&module, Selection { roots: module.ids().collect(), kept: Vec::new() });
            prop_assert!(extract.text().starts_with(b"source_filename"));
        }
    }
}
