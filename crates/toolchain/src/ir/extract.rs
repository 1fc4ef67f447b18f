//! Takes some globals out of a module, with all that they refer to.
//!
//! The walk numbers entities in the order in which clang would have created them had it compiled only those roots:
//! everything that a function names comes next, and then each of those is visited in turn. The result therefore
//! depends on neither the rest of the batch nor, with [`Naming::Placeholders`], on any mangled name. Two kernels that
//! differ only in their names extract to the same text, which is how twins are found.

use std::io::Write;

use sha2::{Digest, Sha256};

use super::{
    module::{Entity, Id, Kind, Module},
    names::{Names, PREFIX, placeholder},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    /// Functions and variables keep their names, as host code must for the linker.
    Real,
    Placeholders,
}

const UNSEEN: u32 = u32::MAX;

pub(super) struct Extract<'m, 't> {
    module: &'m Module<'t>,
    /// Everything reached, in the order of the walk.
    pub order: Vec<Id>,
    /// For each entity of the module, its number among those of its kind.
    numbers: Vec<u32>,
    counts: [u32; 8],
}

impl<'m, 't> Extract<'m, 't> {
    pub fn empty(module: &'m Module<'t>) -> Self {
        Self { module, order: Vec::new(), numbers: vec![UNSEEN; module.entities.len()], counts: [0; 8] }
    }

    /// A whole module: `roots`, what they use, and what every module needs.
    pub fn of(module: &'m Module<'t>, roots: &[Id]) -> Self {
        let mut extract = Self::empty(module);
        extract.add(roots.iter().copied(), |_| true);
        extract.add_module_parts();
        // The back end lays LDS variables out in the order of their names, which placeholders must keep.
        let mut lds: Vec<_> = extract.entities().filter(|(_, entity)| entity.is_lds()).collect();
        lds.sort_by_key(|(_, entity)| entity.symbol());
        let lds: Vec<_> = lds.into_iter().map(|(id, _)| id).collect();
        for (rank, id) in (0..).zip(lds) {
            extract.numbers[id as usize] = rank;
        }
        extract
    }

    pub fn add_module_parts(&mut self) {
        let module = self.module;
        let is_part = |entity: &Entity| entity.kind == Kind::NamedMetadata || is_numbered_type(entity);
        self.add(module.ids().filter(|&id| is_part(module.entity(id))), |_| true);
    }

    /// Walks from each root, entering only the entities that `enter` accepts.
    pub fn add(&mut self, roots: impl IntoIterator<Item = Id>, mut enter: impl FnMut(Id) -> bool) {
        let module = self.module;
        for root in roots {
            let mut pending = Vec::from_iter(self.number(root));
            while let Some(id) = pending.pop() {
                let members = module.members.get(&id).filter(|_| module.entity(id).kind == Kind::Comdat);
                let first_new = pending.len();
                for target in module.targets(id).chain(members.into_iter().flatten().copied()) {
                    if !self.contains(target) && enter(target) {
                        pending.extend(self.number(target));
                    }
                }
                pending[first_new..].reverse();
            }
        }
    }

    pub fn contains(&self, id: Id) -> bool {
        self.numbers[id as usize] != UNSEEN
    }

    pub fn entities(&self) -> impl Iterator<Item = (Id, &'m Entity<'t>)> {
        self.order.iter().map(|&id| (id, self.module.entity(id)))
    }

    /// Returns `id` if it is new.
    fn number(&mut self, id: Id) -> Option<Id> {
        if self.contains(id) {
            return None;
        }
        let kind = match self.module.entity(id).kind {
            Kind::Variable => Kind::Function,
            kind => kind,
        };
        self.numbers[id as usize] = self.counts[kind as usize];
        self.counts[kind as usize] += 1;
        self.order.push(id);
        Some(id)
    }

    /// The placeholder of a function or variable, unless its real name means something to LLVM or the linker.
    pub fn placeholder(&self, id: Id) -> Option<String> {
        let entity = self.module.entity(id);
        is_renamed(entity)
            .then(|| placeholder(if entity.is_lds() { 'l' } else { 'g' }, self.numbers[id as usize]))
    }

    /// The names that can appear in an object's symbol table.
    pub fn names(&self) -> Names {
        let public = self.entities().filter(|(_, entity)| !entity.has_keyword(&["private"]));
        Names(
            public
                .filter_map(|(id, entity)| Some((self.placeholder(id)?, entity.symbol().to_owned())))
                .collect(),
        )
    }

    pub fn text(&self, naming: Naming) -> Vec<u8> {
        self.text_with(naming, |_, _| false)
    }

    /// `replace` may write an entity itself, and then returns true.
    pub fn text_with(&self, naming: Naming, mut replace: impl FnMut(Id, &mut Vec<u8>) -> bool) -> Vec<u8> {
        let module = self.module;
        let mut names = vec![Vec::new(); module.entities.len()];
        for &id in &self.order {
            names[id as usize] = self.new_name(id, naming);
        }
        let mut order = self.order.clone();
        // Numbered types must keep their sequence.
        order.sort_by_key(|&id| (module.entity(id).kind, is_numbered_type(module.entity(id)).then_some(id)));
        let mut text = b"source_filename = \"wavekiln\"\n".to_vec();
        module.header.iter().for_each(|line| text.extend([*line, b"\n"].concat()));
        for id in order.into_iter().filter(|&id| module.entity(id).kind != Kind::MangledString) {
            if !replace(id, &mut text) {
                let (source, mut at) = (module.entity(id).text, 0);
                for reference in module.references(id).iter().filter(|reference| reference.end > 0) {
                    text.extend(&source[at..reference.start as usize]);
                    text.extend(reference.target.map_or(&[][..], |target| &names[target as usize]));
                    at = reference.end as usize;
                }
                text.extend(&source[at..]);
            }
            text.push(b'\n');
        }
        text
    }

    fn new_name(&self, id: Id, naming: Naming) -> Vec<u8> {
        let (entity, number) = (self.module.entity(id), self.numbers[id as usize]);
        let renamed = naming == Naming::Placeholders;
        let mut name = Vec::new();
        // Writing to a vector cannot fail.
        let _ = match entity.kind {
            Kind::Attributes => write!(name, "#{number}"),
            Kind::Metadata => write!(name, "!{number}"),
            Kind::MangledString => write!(name, "!\"{PREFIX}m{number}\""),
            Kind::Type if !is_numbered_type(entity) => write!(name, "%{PREFIX}t{number}"),
            Kind::Comdat if renamed => {
                let members = self.module.members.get(&id).into_iter().flatten();
                match members.copied().find(|&member| self.module.own_comdat(member) == Some(id)) {
                    Some(owner) => name.write_all(&[b"$", &self.new_name(owner, naming)[1..]].concat()),
                    None => name.write_all(entity.name),
                }
            }
            // Unnamed and private globals are numbered by their place in the batch.
            _ => match self.placeholder(id).filter(|_| renamed || entity.has_keyword(&["private"])) {
                Some(placeholder) => write!(name, "@{placeholder}"),
                None => name.write_all(entity.name),
            },
        };
        name
    }

    /// Equal for two extracts whose texts with placeholders are equal, at a fraction of the cost of writing them.
    pub fn fingerprint(&self, shapes: &mut Shapes) -> [u8; 32] {
        let mut stream = Vec::new();
        for &id in &self.order {
            stream.extend(shapes.of(self.module, id));
            let targets = self.module.references(id).iter().filter_map(|reference| reference.target);
            for target in targets {
                let entity = self.module.entity(target);
                stream.push(entity.kind as u8 + 16 * u8::from(shapes.is_lds[target as usize]));
                stream.extend(self.numbers[target as usize].to_le_bytes());
            }
        }
        Sha256::digest(stream).into()
    }
}

/// For each entity, a hash of its text without the names that extraction replaces.
pub(super) struct Shapes {
    hashes: Vec<Option<[u8; 32]>>,
    is_lds: Vec<bool>,
}

impl Shapes {
    pub fn new(module: &Module) -> Self {
        Self {
            hashes: vec![None; module.entities.len()],
            is_lds: module.entities.iter().map(Entity::is_lds).collect(),
        }
    }

    fn of(&mut self, module: &Module, id: Id) -> [u8; 32] {
        *self.hashes[id as usize].get_or_insert_with(|| {
            let entity = module.entity(id);
            let (mut shape, mut at) = (Vec::new(), 0);
            if entity.is_global() && !is_renamed(entity) {
                shape.extend(entity.name);
            }
            for reference in module.references(id) {
                shape.extend(&entity.text[at..reference.start as usize]);
                shape.extend(reference.target.map(|_| 0));
                at = reference.end as usize;
            }
            shape.extend(&entity.text[at..]);
            Sha256::digest(shape).into()
        })
    }
}

fn is_numbered_type(entity: &Entity) -> bool {
    matches!(entity.name, [b'%', b'0'..=b'9', ..])
}

/// LLVM recognises library functions and control variables by name, but none with a name that C++ nests.
fn is_renamed(entity: &Entity) -> bool {
    let symbol = entity.symbol();
    let nested = ["_ZN", "_ZZ", "_ZL", PREFIX].iter().any(|prefix| symbol.starts_with(prefix));
    entity.is_defined()
        && (entity.has_keyword(&["private"]) || !symbol.contains('\\'))
        && (nested
            || (symbol.starts_with("_Z") && symbol.len() > 64)
            || entity.has_keyword(&["private", "amdgpu_kernel", "addrspace(3)"]))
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

    fn kernel(text: &str, name: &str) -> (String, [u8; 32]) {
        let module = Module::parse(text.as_bytes());
        let extract = Extract::of(&module, &[module.global(name).unwrap()]);
        (
            String::from_utf8(extract.text(Naming::Placeholders)).unwrap(),
            extract.fingerprint(&mut Shapes::new(&module)),
        )
    }

    #[test]
    fn a_kernel_is_written_without_its_names() {
        let expected = r#"source_filename = "wavekiln"
target triple = "amdgcn-amd-amdhsa"
%wk.t0 = type { i32 }
$wk.g0000000 = comdat any
@wk.l0000001 = linkonce_odr addrspace(3) global i32 undef
@wk.l0000000 = linkonce_odr addrspace(3) global i32 undef
@wk.g0000004 = private constant [4 x i8] c"@0;\00"
define amdgpu_kernel void @wk.g0000000() #0 comdat {
  %1 = alloca %wk.t0, !tbaa !0 
  call void @sink(ptr addrspace(3) @wk.l0000001, ptr addrspace(3) @wk.l0000000, ptr @wk.g0000004)
  ret void
  uselistorder ptr %1, { 1, 0 }
}
declare void @sink(...) #1
attributes #0 = { "a"="b" }
attributes #1 = { nounwind }
!0 = !{!"wk.m0"}
"#;
        assert_eq!(kernel(MODULE, "_ZN1a1kEv").0, expected);
    }

    #[test]
    fn twins_differ_in_nothing_but_names() {
        let apart = MODULE.replace(" comdat($_ZN1b1kEv)", "");
        assert_eq!(kernel(&apart, "_ZN1a1kEv"), kernel(&apart, "_ZN1b1kEv"));
        let another_lds_order = apart.replace("_ZZ1bE1z", "_ZZ1bE1a");
        let another_type = apart.replace("B\" = type { i32", "B\" = type { i64");
        for changed in [another_lds_order, another_type] {
            assert_ne!(kernel(&changed, "_ZN1a1kEv").1, kernel(&changed, "_ZN1b1kEv").1);
        }
    }

    #[test]
    fn a_comdat_is_taken_whole() {
        assert_eq!(kernel(MODULE, "_ZN1b1kEv").0.matches("define ").count(), 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn damaged_text_never_panics(start in 0..MODULE.len(), length in 0..40usize, filler in "[@%$#!\";\n a0]{0,4}") {
            let text = [&MODULE[..start], &filler, &MODULE[(start + length).min(MODULE.len())..]].concat();
            let module = Module::parse(text.as_bytes());
            let extract = Extract::of(&module, &Vec::from_iter(module.ids()));
            prop_assert!(extract.text(Naming::Placeholders).starts_with(b"source_filename"));
            extract.fingerprint(&mut Shapes::new(&module));
        }
    }
}
