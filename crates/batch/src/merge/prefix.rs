//! What the merged way has to know of the expanded text that its members have in common.

use engine::Digest;
use foldhash::HashMap;

use super::syntax::{
    CLASS_KEYS, after_attributes, angle_end, code, group_end, is_at, mentions_outside_assertions,
};
use crate::{
    text::{
        lex::{Kind, Token, tokens},
        marker,
        pieces::meaning,
    },
    way::{Cause, Reason, Rule},
};

/// The compiler looks these up by itself, for a range-based `for` or a structured binding.
const IMPLICIT_NAMES: [&str; 4] = ["begin", "end", "get", "std"];
/// In a template or a default argument, these give the name of something that a tail declared.
pub const NAME_READERS: [&str; 7] = [
    "__PRETTY_FUNCTION__",
    "__FUNCSIG__",
    "__builtin_FUNCTION",
    "__builtin_FUNCSIG",
    "__builtin_dump_struct",
    "__builtin_sycl_unique_stable_name",
    "__builtin_get_device_side_mangled_name",
];
pub const COLUMN_READERS: [&str; 2] = ["__builtin_COLUMN", "__builtin_source_location"];

pub struct Prefix {
    pub text: Vec<u8>,
    /// `None` if a pragma may name a macro, which the preprocessor leaves for the compiler to expand.
    pub digest: Option<Digest>,
    occurrences: HashMap<Vec<u8>, usize>,
    pub reads_names: bool,
    /// The classes that remember their instantiations through a friend.
    pub stateful_classes: Vec<Vec<u8>>,
}

impl Prefix {
    pub fn judge(text: Vec<u8>) -> Result<Self, Reason> {
        let code = code(&text);
        let at =
            |token: &Token, reason: Reason| Reason { place: marker::place(&text, token.start), ..reason };
        let mut counts = HashMap::<&[u8], usize>::default();
        for token in code.iter().filter(|token| token.kind == Kind::Word) {
            *counts.entry(token.text).or_default() += 1;
        }
        // Two, so that none of them is named once.
        IMPLICIT_NAMES.iter().for_each(|name| *counts.entry(name.as_bytes()).or_default() += 2);
        if COLUMN_READERS.iter().any(|reader| counts.contains_key(reader.as_bytes()))
            && let Some(token) = code.iter().find(|token| token.is_any(&COLUMN_READERS))
        {
            Rule::Column.refuse(|reason| at(token, reason))?;
        }

        let mut stateful_classes = Vec::new();
        for Injection { friend, outermost } in injections(&code).ok_or(Cause::Unbalanced)? {
            let body = &code[outermost.start..group_end(&code, outermost.open).unwrap_or(code.len())];
            let is_self_contained =
                |name: &&[u8]| body.iter().filter(|token| token.text == *name).count() == counts[name];
            match class_name(&code[outermost.start..outermost.open]).filter(is_self_contained) {
                Some(name) => stateful_classes.push(name.to_vec()),
                None => Rule::StatefulFriend.refuse(|reason| at(&code[friend], reason))?,
            }
        }
        Ok(Self {
            occurrences: counts.into_iter().map(|(word, count)| (word.to_vec(), count)).collect(),
            reads_names: mentions_outside_assertions(&code, &NAME_READERS),
            digest: (!tokens(&text).any(|token| may_name_a_macro(&token))).then(|| meaning(&text)),
            stateful_classes,
            text,
        })
    }

    pub fn occurrences(&self, word: &[u8]) -> usize {
        self.occurrences.get(word).copied().unwrap_or(0)
    }
}

fn may_name_a_macro(token: &Token) -> bool {
    let mut words = token.operands().skip(2).filter(|operand| operand.kind == Kind::Word);
    token.directive() == b"pragma"
        && words
            .next()
            .is_some_and(|word| !word.is_any(&["diagnostic", "visibility", "force_cuda_host_device"]))
}

/// An open brace, with the start of the declaration or statement that it belongs to.
#[derive(Clone, Copy)]
struct Scope {
    start: usize,
    open: usize,
}

/// A friend that a template defines and that can be found without the template's own class. Whether it is defined then
/// tells whether the template has been instantiated, as in CK's `static_counter`.
struct Injection {
    friend: usize,
    /// The declaration at namespace scope that holds it.
    outermost: Scope,
}

/// `None` unless the text ends between two declarations of the global namespace.
fn injections(code: &[Token]) -> Option<Vec<Injection>> {
    let (mut found, mut scopes, mut start) = (Vec::new(), Vec::<Scope>::new(), 0);
    let head = |scope: &Scope| &code[scope.start..scope.open];
    let is_namespace = |scope: &Scope| {
        head(scope).iter().take(2).any(|token| token.is("namespace"))
            || matches!(head(scope), [first, language] if first.is("extern") && language.kind == Kind::Literal)
    };
    for (at, token) in code.iter().enumerate() {
        match token.text {
            b"{" => scopes.push(Scope { start, open: at }),
            b"}" => drop(scopes.pop()?),
            b";" => {}
            b"friend" => {
                let has = |scope: &Scope, words: &[&str]| head(scope).iter().any(|token| token.is_any(words));
                // The standard library is specified to keep no such state.
                let is_standard = scopes.iter().any(|it| is_namespace(it) && has(it, &["std", "__gnu_cxx"]));
                let is_templated = scopes.iter().any(|scope| has(scope, &["template"]));
                let class = scopes.last().map_or(&[][..], head);
                if is_templated && !is_standard && defines_without(code, at, class) {
                    let outermost = *scopes.iter().find(|scope| !is_namespace(scope))?;
                    found.push(Injection { friend: at, outermost });
                }
                continue;
            }
            _ => continue,
        }
        start = at + 1;
    }
    (scopes.is_empty() && start == code.len()).then_some(found)
}

/// Whether the friend at `at` has a body, and no parameter of the type that `class` is the head of.
fn defines_without(code: &[Token], mut at: usize, class: &[Token]) -> bool {
    let mut takes_its_class = false;
    while code.get(at).is_some_and(|token| !token.is_any(&[";", "{"])) {
        let end = if code[at].is("(") { group_end(code, at).unwrap_or(code.len()) } else { at + 1 };
        takes_its_class |= (at + 1..end).any(|it| names_own_type(code, it, class));
        at = end;
    }
    is_at(code, at, "{") && !takes_its_class
}

/// Whether the name at `at` is that of a class, by itself or with the class's own template parameters.
fn names_own_type(code: &[Token], at: usize, class: &[Token]) -> bool {
    if class_name(class) != Some(code[at].text) {
        return false;
    }
    let Some(end) = angle_end(code, at + 1).filter(|_| is_at(code, at + 1, "<")) else {
        return !is_at(code, at + 1, "<");
    };
    let arguments = code[at + 2..end - 1].iter().filter(|token| !token.is_any(&[",", "."]));
    let is_partial = class.windows(2).any(|pair| pair[0].text == code[at].text && pair[1].is("<"));
    !is_partial && arguments.map(|token| token.text).eq(template_parameters(class))
}

fn template_parameters<'t>(head: &[Token<'t>]) -> Vec<&'t [u8]> {
    let open = head.iter().position(|token| token.is("<")).unwrap_or(head.len());
    let (mut names, mut at, mut is_in_default) = (Vec::new(), open + 1, false);
    let end = angle_end(head, open).unwrap_or(0);
    while at < end {
        if head[at].is_any(&[",", "=", ">"]) {
            if !is_in_default {
                names.push(head[at - 1].text);
            }
            is_in_default = head[at].is("=");
        }
        at = if head[at].is("<") { angle_end(head, at) } else { group_end(head, at) }.unwrap_or(at + 1);
    }
    names
}

fn class_name<'t>(head: &[Token<'t>]) -> Option<&'t [u8]> {
    let mut at = 0;
    while !head.get(at)?.is_any(&CLASS_KEYS) {
        at = if head[at].is("<") { angle_end(head, at)? } else { at + 1 };
    }
    head.get(after_attributes(head, at + 1)).filter(|name| name.kind == Kind::Word).map(|name| name.text)
}
