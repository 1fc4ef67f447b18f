//! Judges one unit's expanded tail against its prefix. The verdict depends on no other unit.

use std::ops::Range;

use foldhash::HashSet;

use super::{
    declaration::{self, Declaration, Shape, statement_end},
    prefix::{COLUMN_READERS, NAME_READERS, Prefix},
    syntax::{
        after_attributes, attribute_end, attribute_names, code, group_end, is_at, mentions_outside_assertions,
    },
};
use crate::{
    ir::renaming::MARK,
    text::{
        lex::{Kind, Token, tokens},
        marker::{self, Marker},
    },
    way::{Cause, Reason, Rule},
};

/// Each affects only the declaration or statement that has it.
const ATTRIBUTES: [&str; 23] = [
    "global",
    "device",
    "host",
    "shared",
    "constant",
    "aligned",
    "packed",
    "always_inline",
    "noinline",
    "unused",
    "maybe_unused",
    "nodiscard",
    "fallthrough",
    "likely",
    "unlikely",
    "ext_vector_type",
    "vector_size",
    "address_space",
    "launch_bounds",
    "amdgpu_flat_work_group_size",
    "amdgpu_waves_per_eu",
    "amdgpu_num_vgpr",
    "amdgpu_num_sgpr",
];

pub type Name = Vec<u8>;

#[derive(Default)]
pub struct Tail {
    pub text: Vec<u8>,
    /// The names that it declares, none of which the prefix has.
    pub aliases: HashSet<Name>,
    pub entities: HashSet<Name>,
    /// The prefix's functions that it defines or instantiates.
    pub completed: HashSet<Name>,
    /// Its other words.
    pub mentions: HashSet<Name>,
    pub preamble: Preamble,
    /// Where the name of a function that the prefix must have declared starts, and its namespace.
    pub redeclared: Vec<(usize, Vec<u8>)>,
    /// Where the closing brace of its `main` is.
    pub main_end: Option<usize>,
    pub reads_names: bool,
}

/// The imports and aliases at the start of a tail that are visible beyond it. Only tails with the same preamble are
/// merged, so it belongs to their prefix.
#[derive(Default)]
pub struct Preamble {
    pub spans: Vec<Range<usize>>,
    /// Its tokens, with the namespace of each declaration.
    pub meaning: Vec<u8>,
}

struct Judge<'a> {
    text: &'a [u8],
    code: &'a [Token<'a>],
    prefix: &'a Prefix,
    tail: Tail,
    /// The imports and aliases so far, while there has been nothing else.
    leading: Option<Vec<(Range<usize>, Vec<u8>)>>,
    /// The places of the names in `completed`.
    completions: HashSet<usize>,
}

impl Tail {
    pub fn judge(text: Vec<u8>, prefix: &Prefix) -> Result<Self, Reason> {
        let code = code(&text);
        let (tail, completions) = Default::default();
        let mut judge =
            Judge { text: &text, code: &code, prefix, tail, leading: Some(Vec::new()), completions };
        judge.directives()?;
        judge.words()?;
        judge.declarations(0..code.len(), b"")?;
        judge.named_once()?;
        let reads_names =
            mentions_outside_assertions(&code, &[&NAME_READERS[..], &["__func__", "__FUNCTION__"]].concat());
        let tail = judge.tail;
        Ok(Self { text, reads_names, ..tail })
    }

    pub fn declares(&self, name: &[u8]) -> bool {
        self.aliases.contains(name) || self.entities.contains(name)
    }
}

impl Judge<'_> {
    fn refuse(&self, rule: Rule, token: &Token) -> Result<(), Reason> {
        rule.refuse(|reason| {
            Reason { place: marker::place(self.text, token.start), ..reason }.about(token.text)
        })
    }

    /// A loop's pragma ends with its loop. Its operand may not be a name, which could be a macro's.
    fn directives(&self) -> Result<(), Reason> {
        for token in tokens(self.text).filter(|token| token.kind == Kind::Directive) {
            let mut operands = token.operands().skip(1);
            let is_for_a_loop = token.directive() == b"pragma"
                && operands.next().is_some_and(|name| name.is_any(&["unroll", "nounroll"]))
                && operands.all(|operand| operand.kind != Kind::Word);
            if !is_for_a_loop && Marker::parse(&token).is_none() {
                self.refuse(Rule::Pragma, &token)?;
            }
        }
        Ok(())
    }

    /// What matters at any depth.
    fn words(&mut self) -> Result<(), Reason> {
        let code = self.code;
        for (at, token) in code.iter().enumerate() {
            if attribute_end(code, at).is_some() {
                let is_listed = |name: &&[u8]| ATTRIBUTES.iter().any(|listed| listed.as_bytes() == *name);
                if let Some(name) = attribute_names(code, at).into_iter().find(|name| !is_listed(name)) {
                    self.refuse(Rule::Attribute, &Token { text: name, ..*token })?;
                }
            }
            let starts_statement = || at > 0 && code[at - 1].is_any(&[";", "{", "}", ":", "else"]);
            match token.text {
                b"friend" => self.refuse(Rule::Shape, token)?,
                b"asm" | b"__asm" | b"__asm__" if !starts_statement() => {
                    self.refuse(Rule::Attribute, token)?
                }
                b"extern" => self.extern_declaration(at)?,
                _ if token.is_any(&COLUMN_READERS) => self.refuse(Rule::Column, token)?,
                word if self.prefix.stateful_classes.iter().any(|class| class == word) => {
                    self.refuse(Rule::StatefulFriend, token)?;
                }
                word if memchr::memmem::find(word, MARK.as_bytes()).is_some() => {
                    self.refuse(Rule::Shape, token)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `extern` gives a name to the whole program, even from inside a function or a private namespace.
    fn extern_declaration(&mut self, at: usize) -> Result<(), Reason> {
        let code = self.code;
        let has_language = code.get(at + 1).is_some_and(|token| token.kind == Kind::Literal);
        let start = at + 1 + usize::from(has_language);
        let found = declaration::parse(code, start).filter(|_| !is_at(code, start, "template"));
        let Some(Declaration { names, end, .. }) = found else { return self.refuse(Rule::Shape, &code[at]) };
        // Clang and LLVM know library functions by their C names, which renaming would hide. A kernel is none of them.
        let before =
            code[..at].iter().rposition(|token| token.is_any(&[";", "{", "}"])).map_or(0, |it| it + 1);
        let is_kernel = (before..end).any(|it| attribute_names(code, it).contains(&b"global".as_slice()));
        if has_language && !is_kernel {
            return self.refuse(Rule::Shape, &code[at]);
        }
        let rule = if has_language { Rule::SharedName } else { Rule::BlockExtern };
        if rule.applies() {
            names.into_iter().try_for_each(|name| self.declare(name, Shape::Entity, rule))?;
        }
        Ok(())
    }

    fn is_fresh(&self, name: usize) -> bool {
        let token = &self.code[name];
        self.prefix.occurrences(token.text) == 0
            && !token.is_any(&ATTRIBUTES)
            && !token.text.starts_with(b"__")
    }

    fn declare(&mut self, name: usize, shape: Shape, rule: Rule) -> Result<(), Reason> {
        if !self.is_fresh(name) {
            return self.refuse(rule, &self.code[name]);
        }
        let names = if shape == Shape::Alias { &mut self.tail.aliases } else { &mut self.tail.entities };
        names.insert(self.code[name].text.to_vec());
        Ok(())
    }

    /// `namespace` is the path so far, such as `::ck`. A space stands for an unnamed one.
    fn declarations(&mut self, places: Range<usize>, namespace: &[u8]) -> Result<(), Reason> {
        let (code, mut at) = (&self.code[..places.end], places.start);
        while at < code.len() {
            if is_at(code, at, "namespace") && !is_at(code, at + 2, "=") {
                at = self.namespace(at, namespace)?;
                continue;
            }
            // `words` has judged a language linkage.
            let has_language =
                is_at(code, at, "extern") && code.get(at + 1).is_some_and(|it| it.kind == Kind::Literal);
            let Some(found) = declaration::parse(code, if has_language { at + 2 } else { at }) else {
                self.refuse(Rule::Shape, &code[at])?;
                let stop = (at..code.len()).find(|&it| code[it].is_any(&["{", ";"]));
                at = stop
                    .and_then(|stop| group_end(code, stop).or(statement_end(code, stop)))
                    .ok_or(Cause::Unbalanced)?;
                continue;
            };
            self.declaration(at, &found, namespace)?;
            at = found.end;
        }
        Ok(())
    }

    /// Returns the place after it.
    fn namespace(&mut self, at: usize, outer: &[u8]) -> Result<usize, Reason> {
        let code = self.code;
        let first = after_attributes(code, at + 1);
        let open = (first..code.len()).find(|&it| code[it].is("{")).ok_or(Cause::Unbalanced)?;
        let end = group_end(code, open).ok_or(Cause::Unbalanced)?;
        let mut path = outer.to_vec();
        for name in (first..open).filter(|&it| !code[it].is("::")) {
            if code[name].is("inline") || code[name].kind != Kind::Word {
                self.refuse(Rule::Shape, &code[name])?;
            }
            if self.is_fresh(name) {
                // Nothing in a private namespace can be found without its name.
                self.leading = None;
                self.declare(name, Shape::Entity, Rule::SharedName)?;
                return Ok(end);
            }
            path.extend([b"::", code[name].text].concat());
        }
        if first == open {
            path.extend(b":: ");
        }
        self.declarations(open + 1..end - 1, &path)?;
        Ok(end)
    }

    fn declaration(&mut self, start: usize, found: &Declaration, namespace: &[u8]) -> Result<(), Reason> {
        let (code, &Declaration { shape, ref names, end }) = (self.code, found);
        if shape == Shape::Nothing {
            return Ok(());
        }
        if !matches!(shape, Shape::Import | Shape::Alias) {
            self.leading = None;
        }
        let is_private = shape != Shape::Import && names.iter().all(|&name| self.is_fresh(name));
        if let Some(leading) = &mut self.leading {
            leading.push((start..end, namespace.to_vec()));
            if !is_private {
                let rule = if shape == Shape::Import { Rule::Using } else { Rule::SharedName };
                if rule.applies() {
                    self.extend_preamble();
                }
                return Ok(());
            }
        }
        match (shape, &names[..]) {
            (Shape::Import, _) => self.refuse(Rule::Using, &code[start])?,
            (Shape::PlainFunction | Shape::Specialisation, &[name]) if !is_private => {
                return self.complete(name, shape, namespace);
            }
            (Shape::PlainFunction, &[name]) if code[name].is("main") && namespace.is_empty() => {
                self.tail.main_end = Some(code[end - 1].start);
            }
            _ => {}
        }
        names.iter().try_for_each(|&name| self.declare(name, shape, Rule::SharedName))
    }

    /// Moves the leading declarations so far into the preamble.
    fn extend_preamble(&mut self) {
        let Tail { preamble, aliases, .. } = &mut self.tail;
        for (places, namespace) in self.leading.replace(Vec::new()).unwrap_or_default() {
            let declaration = &self.code[places];
            preamble.meaning.extend(namespace);
            for token in declaration {
                preamble.meaning.extend([b" ", token.text].concat());
                aliases.remove(token.text);
            }
            preamble.spans.push(declaration[0].start..declaration[declaration.len() - 1].end());
        }
    }

    /// For the definition or instantiation of a function whose name the prefix has.
    fn complete(&mut self, name: usize, shape: Shape, namespace: &[u8]) -> Result<(), Reason> {
        let token = &self.code[name];
        let is_unnamed = namespace.contains(&b' ');
        if self.prefix.occurrences(token.text) != 1 || is_unnamed {
            return self.refuse(
                if shape == Shape::Specialisation { Rule::NamedOnce } else { Rule::SharedName },
                token,
            );
        }
        if shape == Shape::PlainFunction && Rule::SharedName.applies() {
            self.tail.redeclared.push((token.start, namespace.to_vec()));
        }
        self.tail.completed.insert(token.text.to_vec());
        self.completions.insert(name);
        Ok(())
    }

    fn named_once(&mut self) -> Result<(), Reason> {
        for (at, token) in self.code.iter().enumerate() {
            if token.kind == Kind::Word && !self.completions.contains(&at) {
                if self.tail.completed.contains(token.text) {
                    self.refuse(Rule::NamedOnce, token)?;
                }
                self.tail.mentions.insert(token.text.to_vec());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PREFIX: &str =
        "namespace lib { using index = long; template <int N> void once(); int twice(int); int twice(long); }
        struct Counter { template <int> struct Set { friend constexpr bool flag(int) { return true; } }; };";

    fn verdict(tail: &str) -> Result<Tail, Reason> {
        Tail::judge(format!("# 1 \"a.cpp\"\n{tail}").into(), &Prefix::judge(PREFIX.into()).unwrap())
    }

    #[test]
    fn each_rule_refuses_its_tail_at_the_right_line() {
        for (tail, rule) in [
            ("#pragma clang fp contract(off)", Rule::Pragma),
            ("int a; using namespace lib;", Rule::Using),
            ("int a; using index = int;", Rule::SharedName),
            ("namespace lib { int twice(char) { return 0; } }", Rule::SharedName),
            ("namespace own { extern \"C\" __attribute__((global)) void once() {} }", Rule::SharedName),
            ("extern template void lib::once<1>();", Rule::Shape),
            ("extern \"C\" float sqrtf(float);", Rule::Shape),
            ("namespace own { struct A { friend void f() {} }; }", Rule::Shape),
            ("namespace lib { template <> void once<1>() { once<2>(); } }", Rule::NamedOnce),
            ("__attribute__((weak)) void a() {}", Rule::Attribute),
            ("void a() asm(\"b\");", Rule::Attribute),
            ("void a() { extern __attribute__((shared)) char index[]; }", Rule::BlockExtern),
            ("using A = Counter::Set<1>;", Rule::StatefulFriend),
            ("int a = __builtin_COLUMN();", Rule::Column),
        ] {
            let reason = verdict(&format!("\n{tail}")).err().unwrap();
            assert_eq!(
                (reason.cause, reason.place),
                (Cause::Breaks(rule), Some(("a.cpp".into(), 2))),
                "{tail}"
            );
        }
    }

    #[test]
    fn leading_aliases_that_others_could_see_form_the_preamble() {
        let tail =
            verdict("using A = int; using index = A; using B = A; namespace own { using namespace lib; }")
                .unwrap();
        assert_eq!(tail.preamble.meaning, b" using A = int ; using index = A ;");
        assert!(tail.declares(b"B") && tail.declares(b"own") && !tail.declares(b"A"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn judging_never_panics(text in "(namespace |extern |\"C\" |friend |template |using |lib |once |x |::|[<>(){};=\\[\\]])*") {
            let is_whole = code(text.as_bytes()).last().is_none_or(|last| last.is_any(&[";", "}"]));
            prop_assert!(is_whole || verdict(&text).is_err());
            drop(Prefix::judge(text.into()));
        }
    }
}
