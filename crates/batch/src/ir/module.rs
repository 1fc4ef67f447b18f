//! Reads IR text as a graph: top-level entities, and the places where each refers to another.

use std::ops::Range;

use foldhash::HashMap;
use memchr::{memchr, memmem};

pub(super) type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Type,
    Comdat,
    /// Or an alias.
    Variable,
    /// Defined or declared.
    Function,
    Attributes,
    NamedMetadata,
    Metadata,
    /// A mangled name inside metadata. It has no line of its own.
    MangledString,
}

pub(super) struct Entity<'t> {
    pub kind: Kind,
    /// As written, with its sigil and any quotes.
    pub name: &'t [u8],
    pub text: &'t [u8],
    references: Range<usize>,
}

/// A span of an entity's text that names another entity, or the entity itself.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub start: u32,
    pub end: u32,
    /// `None` for text to leave out, such as a comment.
    pub target: Option<Id>,
}

pub(super) struct Module<'t> {
    /// The target and any module-level assembly.
    pub header: Vec<&'t [u8]>,
    pub entities: Vec<Entity<'t>>,
    references: Vec<Reference>,
    by_name: HashMap<&'t [u8], Id>,
    /// The members of each comdat, which a linker keeps or drops together.
    pub members: HashMap<Id, Vec<Id>>,
}

impl<'t> Module<'t> {
    pub fn parse(text: &'t [u8]) -> Self {
        let (header, entities, references) = Default::default();
        let mut module =
            Self { header, entities, references, by_name: HashMap::default(), members: HashMap::default() };
        let function_end = memmem::Finder::new("\n}\n");
        let mut rest = text;
        while !rest.is_empty() {
            let end = if rest.starts_with(b"define ") {
                function_end.find(rest).map(|at| at + 2)
            } else {
                memchr(b'\n', rest)
            };
            let (item, after) = rest.split_at(end.unwrap_or(rest.len()));
            module.add_item(item);
            rest = after.get(1..).unwrap_or_default();
        }
        for id in 0..module.entities.len() as Id {
            module.find_references(id);
        }
        module
    }

    pub fn entity(&self, id: Id) -> &Entity<'t> {
        &self.entities[id as usize]
    }

    pub fn ids(&self) -> Range<Id> {
        0..self.entities.len() as Id
    }

    pub fn references(&self, id: Id) -> &[Reference] {
        &self.references[self.entity(id).references.clone()]
    }

    /// What `id` refers to, in order, with repeats.
    pub fn targets(&self, id: Id) -> impl Iterator<Item = Id> {
        self.references(id)
            .iter()
            .filter_map(|reference| reference.target)
            .filter(move |&target| target != id)
    }

    /// The function or variable with this symbol name.
    pub fn global(&self, symbol: &str) -> Option<Id> {
        [format!("@{symbol}"), format!("@\"{symbol}\"")]
            .iter()
            .find_map(|name| self.by_name.get(name.as_bytes()))
            .copied()
    }

    /// The comdat that a bare `comdat` on this global means.
    pub fn own_comdat(&self, id: Id) -> Option<Id> {
        let entity = self.entity(id);
        let is_own = |&comdat: &Id| {
            self.entity(comdat).kind == Kind::Comdat
                && self.entity(comdat).name.get(1..) == entity.name.get(1..)
        };
        self.targets(id).next().filter(is_own)
    }

    fn add_item(&mut self, text: &'t [u8]) {
        let (kind, start) = match text {
            [b'%', ..] => (Kind::Type, 0),
            [b'$', ..] => (Kind::Comdat, 0),
            [b'@', ..] => (Kind::Variable, 0),
            [b'!', b'0'..=b'9', ..] => (Kind::Metadata, 0),
            [b'!', ..] => (Kind::NamedMetadata, 0),
            _ if text.starts_with(b"attributes #") => (Kind::Attributes, "attributes ".len()),
            _ if text.starts_with(b"define ") || text.starts_with(b"declare ") => {
                (Kind::Function, function_name_start(text))
            }
            _ if text.starts_with(b"target ") || text.starts_with(b"module asm") => {
                return self.header.push(text);
            }
            _ => return,
        };
        self.add_entity(kind, &text[start..name_end(text, start)], text);
    }

    fn add_entity(&mut self, kind: Kind, name: &'t [u8], text: &'t [u8]) -> Id {
        let id = self.entities.len() as Id;
        self.entities.push(Entity { kind, name, text, references: 0..0 });
        self.by_name.insert(name, id);
        id
    }

    fn find_references(&mut self, id: Id) {
        let Entity { kind, name, text, .. } = *self.entity(id);
        let first = self.references.len();
        if matches!(kind, Kind::Variable | Kind::Function) && self.entity(id).has_own_comdat() {
            let target = self.by_name.get([b"$", &name[1..]].concat().as_slice()).copied();
            self.references.push(Reference { start: 0, end: 0, target });
        }
        let mut at = 0;
        while let Some(offset) = text[at..].iter().position(|&byte| STARTS_TOKEN[usize::from(byte)]) {
            let start = at + offset;
            let mut target = None;
            at = match text[start] {
                b'"' => {
                    at = string_end(text, start);
                    continue;
                }
                b';' => line_end(text, start),
                b'\n' if is_global_use_list(&text[start + 1..]) => line_end(text, start + 1),
                b'\n' => {
                    at = start + 1;
                    continue;
                }
                _ => {
                    at = name_end(text, start);
                    target = self.resolve(&text[start..at]);
                    if target.is_none() {
                        continue;
                    }
                    at
                }
            };
            self.references.push(Reference { start: start as u32, end: at as u32, target });
        }
        self.entities[id as usize].references = first..self.references.len();
        if matches!(kind, Kind::Variable | Kind::Function) {
            let comdat = self.targets(id).find(|&target| self.entity(target).kind == Kind::Comdat);
            comdat.into_iter().for_each(|comdat| self.members.entry(comdat).or_default().push(id));
        }
    }

    fn resolve(&mut self, token: &'t [u8]) -> Option<Id> {
        match token {
            // A numbered type looks like a numbered value, so extraction keeps all such types as they are.
            [b'%', b'0'..=b'9', ..] => None,
            [b'!', b'"', string @ ..] if is_mangled(string) => {
                let known = self.by_name.get(token).copied();
                Some(known.unwrap_or_else(|| self.add_entity(Kind::MangledString, token, b"")))
            }
            _ => self.by_name.get(token).copied(),
        }
    }
}

impl<'t> Entity<'t> {
    /// The name without its sigil and quotes.
    pub fn symbol(&self) -> &'t str {
        std::str::from_utf8(self.name.get(1..).unwrap_or_default()).unwrap_or_default().trim_matches('"')
    }

    pub fn is_global(&self) -> bool {
        matches!(self.kind, Kind::Variable | Kind::Function)
    }

    /// The keywords that come before a function's name or a variable's type.
    fn keywords(&self) -> impl Iterator<Item = &'t [u8]> {
        let text = match self.kind {
            Kind::Function => &self.text[..function_name_start(self.text)],
            _ => self.text.get(self.name.len()..).unwrap_or_default(),
        };
        let mut ended = false;
        text.split(|&byte| byte == b' ').take_while(move |word| {
            !std::mem::replace(&mut ended, matches!(*word, b"global" | b"constant" | b"alias" | b"ifunc"))
        })
    }

    pub fn has_keyword(&self, any_of: &[&str]) -> bool {
        self.is_global() && self.keywords().any(|word| any_of.iter().any(|wanted| wanted.as_bytes() == word))
    }

    pub fn is_defined(&self) -> bool {
        self.is_global() && !self.has_keyword(&["declare", "external", "extern_weak"])
    }

    /// Whether it must be in the object even when nothing there uses it.
    pub fn is_exported(&self) -> bool {
        let discardable = ["private", "internal", "linkonce", "linkonce_odr", "available_externally"];
        self.is_defined() && (self.is_kernel() || !self.has_keyword(&discardable))
    }

    pub fn is_kernel(&self) -> bool {
        self.has_keyword(&["amdgpu_kernel"])
    }

    pub fn is_lds(&self) -> bool {
        self.kind == Kind::Variable && self.has_keyword(&["addrspace(3)"])
    }

    /// The contents of a string constant, without its terminator.
    pub fn string(&self) -> Option<&'t str> {
        let start = memmem::find(self.text, b" c\"").filter(|_| self.kind == Kind::Variable)? + 2;
        let string = std::str::from_utf8(self.text.get(start + 1..string_end(self.text, start) - 1)?).ok()?;
        Some(string.trim_end_matches("\\00"))
    }

    fn has_own_comdat(&self) -> bool {
        let line = &self.text[..line_end(self.text, 0)];
        memmem::rfind(line, b" comdat").is_some_and(|at| line.get(at + " comdat".len()) != Some(&b'('))
    }
}

const fn byte_set(members: &[u8], letters_and_digits: bool) -> [bool; 256] {
    let mut set = [false; 256];
    let mut index = 0;
    while index < 256 {
        set[index] = letters_and_digits && (index as u8).is_ascii_alphanumeric();
        index += 1;
    }
    index = 0;
    while index < members.len() {
        set[members[index] as usize] = true;
        index += 1;
    }
    set
}

const STARTS_TOKEN: [bool; 256] = byte_set(b"@%$#!\";\n", false);
const IN_NAME: [bool; 256] = byte_set(b"-$._", true);

fn name_end(text: &[u8], sigil: usize) -> usize {
    let start = (sigil + 1).min(text.len());
    if text.get(start) == Some(&b'"') {
        return string_end(text, start);
    }
    text[start..]
        .iter()
        .position(|&byte| !IN_NAME[usize::from(byte)])
        .map_or(text.len(), |length| start + length)
}

/// IR writes a quote inside a string as `\22`, so the next one ends it.
fn string_end(text: &[u8], quote: usize) -> usize {
    memchr(b'"', &text[quote + 1..]).map_or(text.len(), |length| quote + length + 2)
}

fn line_end(text: &[u8], from: usize) -> usize {
    memchr(b'\n', &text[from..]).map_or(text.len(), |length| from + length)
}

/// The return type before the name may be a quoted type name that holds an `@`.
fn function_name_start(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(offset) = memchr::memchr2(b'@', b'"', &text[at..]) {
        if text[at + offset] == b'@' {
            return at + offset;
        }
        at = string_end(text, at + offset);
    }
    text.len()
}

/// The order of a local value's uses can steer a pass, and survives extraction. That of a global or a constant
/// counts uses in other functions, and would be refused.
fn is_global_use_list(line: &[u8]) -> bool {
    line.starts_with(b"  uselistorder ") && {
        let line = &line[..line_end(line, 0)];
        let value = &line[..memmem::rfind(line, b", {").unwrap_or(line.len())];
        !value.rsplit(|&byte| byte == b' ').next().is_some_and(|word| word.starts_with(b"%"))
    }
}

/// Type-based alias analysis and alias scopes name types and functions, as `_ZTS3foo` or `p1 _ZTS3foo`.
fn is_mangled(string: &[u8]) -> bool {
    let pointee = match string {
        [b'p', b'0'..=b'9', b' ', rest @ ..] => rest,
        _ => string,
    };
    pointee.starts_with(b"_Z") || pointee.starts_with(super::names::PREFIX.as_bytes())
}
