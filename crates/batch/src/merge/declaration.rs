//! Recognises the closed list of declarations that a tail may have at namespace scope.
//!
//! Each shape declares exactly the names that are returned. Whatever could declare another, or is unclear, is no shape.

use super::syntax::{CLASS_KEYS, after_attributes, angle_end, attribute_end, group_end, is_at};
use crate::text::lex::{Kind, Token};

const SPECIFIERS: [&str; 17] = [
    "static",
    "inline",
    "__inline",
    "__inline__",
    "extern",
    "constexpr",
    "consteval",
    "constinit",
    "const",
    "volatile",
    "typedef",
    "typename",
    "template",
    "thread_local",
    "__restrict",
    "__restrict__",
    "__extension__",
];
const TYPE_WORDS: [&str; 19] = [
    "void", "bool", "char", "wchar_t", "char8_t", "char16_t", "char32_t", "short", "int", "long", "signed",
    "unsigned", "float", "double", "auto", "_Float16", "__bf16", "__int128", "concept",
];
/// They let other code use a function without calling it, or let it vanish from the IR.
const NOT_PLAIN: [&str; 8] =
    ["static", "inline", "__inline", "__inline__", "constexpr", "consteval", "auto", "decltype"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// An empty declaration or a `static_assert`.
    Nothing,
    /// A using-directive or using-declaration.
    Import,
    Alias,
    /// A class, an enumeration, a variable, or a function that is not plain.
    Entity,
    /// The definition of a function that is no template and not [`NOT_PLAIN`], without default arguments.
    PlainFunction,
    /// An explicit specialisation of a function template as a plain function, or an explicit instantiation of one.
    Specialisation,
}

#[derive(Debug)]
pub struct Declaration {
    pub shape: Shape,
    /// The places of the names that it declares. Of a qualified name, this is the first part.
    pub names: Vec<usize>,
    pub end: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Template {
    None,
    Parameters,
    Specialisation,
    Instantiation,
}

pub fn parse(code: &[Token], start: usize) -> Option<Declaration> {
    let (mut at, mut template) = (start, Template::None);
    if is_at(code, at, "template") {
        (at, template) = match (is_at(code, at + 1, "<"), is_at(code, at + 2, ">")) {
            (false, _) => (at + 1, Template::Instantiation),
            (true, true) => (at + 3, Template::Specialisation),
            (true, false) => (angle_end(code, at + 1)?, Template::Parameters),
        };
    }
    let simple = |shape, names: Vec<usize>| {
        let end = statement_end(code, at)?;
        (!may_declare_a_type(&code[at..end])).then_some(Declaration { shape, names, end })
    };
    match code.get(at)?.text {
        b";" | b"static_assert" => simple(Shape::Nothing, Vec::new()),
        b"using" | b"namespace" if is_at(code, after_attributes(code, at + 2), "=") => {
            simple(Shape::Alias, vec![at + 1])
        }
        b"using" => simple(Shape::Import, Vec::new()),
        b"struct" | b"class" | b"union" | b"enum" => class(code, at),
        _ => declarator(code, at, template),
    }
}

/// The place after the next `;` outside brackets.
pub fn statement_end(code: &[Token], mut at: usize) -> Option<usize> {
    loop {
        at = match code.get(at)?.text {
            b";" => return Some(at + 1),
            b"(" | b"[" | b"{" => group_end(code, at)?,
            b")" | b"]" | b"}" => return None,
            _ => at + 1,
        };
    }
}

/// `struct NAME;` or `struct NAME ... { ... };`, and the same for an enumeration.
fn class(code: &[Token], key: usize) -> Option<Declaration> {
    let is_enum = code[key].is("enum");
    let is_scoped = is_enum && code.get(key + 1)?.is_any(&CLASS_KEYS);
    let name = after_attributes(code, key + 1 + usize::from(is_scoped));
    let (mut names, mut at) = (vec![name], name + 1);
    if is_at(code, at, "<") {
        at = angle_end(code, at)?;
    }
    if code.get(name)?.kind != Kind::Word || !code.get(at)?.is_any(&[";", "{", ":", "final"]) {
        return None;
    }
    while !code.get(at)?.is_any(&[";", "{"]) {
        at = if code[at].is("<") { angle_end(code, at)? } else { group_end(code, at).unwrap_or(at + 1) };
    }
    let end = if code[at].is("{") { group_end(code, at)? } else { at };
    if is_enum && !is_scoped {
        // A template argument may be taken for an enumerator, which only asks more of its name.
        names.extend(
            (at + 1..end).filter(|&it| code[it].kind == Kind::Word && code[it - 1].is_any(&["{", ","])),
        );
    }
    let end = after_attributes(code, end);
    is_at(code, end, ";").then_some(Declaration { shape: Shape::Entity, names, end: end + 1 })
}

/// A type, and then one name that is a variable's, a function's or a typedef's.
fn declarator(code: &[Token], start: usize, template: Template) -> Option<Declaration> {
    // Where each type word and each possibly qualified name starts.
    let (mut parts, mut at) = (Vec::new(), start);
    loop {
        let token = code.get(at)?;
        at = match token.text {
            _ if attribute_end(code, at).is_some() => attribute_end(code, at)?,
            b"(" | b"=" | b"{" | b"[" | b";" => break,
            b"*" | b"&" => at + 1,
            b"<" => angle_end(code, at)?,
            b"::" => {
                if at == start || !is_name(&code[at - 1]) && !code[at - 1].is(">") {
                    parts.push(at);
                }
                at + 1
            }
            b"decltype" | b"__typeof__" | b"__typeof" => {
                parts.push(at);
                group_end(code, at + 1)?
            }
            b"operator" | b"requires" | b"namespace" | b"asm" | b"__asm__" | b"__asm" => return None,
            _ if token.kind != Kind::Word || token.is_any(&CLASS_KEYS) => return None,
            _ => {
                let continues = at > start && code[at - 1].is_any(&["::", "template"]);
                if !continues && !token.is_any(&SPECIFIERS) {
                    parts.push(at);
                }
                at + 1
            }
        };
    }
    let [_, .., name] = parts[..] else { return None };
    if !is_name(&code[name]) {
        return None;
    }
    let has_parameters = code[at].is("(");
    let (end, body) =
        if has_parameters { function_end(code, at)? } else { (initialiser_end(code, at)?, None) };
    let signature = &code[start..body.unwrap_or(if has_parameters { end } else { at })];
    if may_declare_a_type(signature) || !has_parameters && has_lambda(&code[at..end]) {
        return None;
    }
    let after_name = if is_at(code, name + 1, "<") { angle_end(code, name + 1)? } else { name + 1 };
    let is_plain = has_parameters
        && !is_at(code, after_name, "::")
        && !signature.iter().any(|token| token.is_any(&NOT_PLAIN) || token.is("="));
    let shape = match (template, is_plain, body) {
        (Template::None, true, Some(_)) => Shape::PlainFunction,
        (Template::Specialisation, true, Some(_)) | (Template::Instantiation, true, None) => {
            Shape::Specialisation
        }
        _ if signature.iter().any(|token| token.is("typedef")) => Shape::Alias,
        _ => Shape::Entity,
    };
    Some(Declaration { shape, names: vec![name], end })
}

fn may_declare_a_type(code: &[Token]) -> bool {
    code.iter().any(|token| token.is_any(&CLASS_KEYS)) || has_lambda(code)
}

/// Outside a function or a class, a lambda's symbol counts the others in its namespace.
fn has_lambda(code: &[Token]) -> bool {
    let starts_one =
        |before: &Token| before.kind == Kind::Punctuation && !before.is_any(&[")", "]", "[", "}"]);
    code.windows(3).any(|it| starts_one(&it[0]) && it[1].is("[") && !it[2].is("["))
}

fn is_name(token: &Token) -> bool {
    token.kind == Kind::Word
        && !token.is_any(&SPECIFIERS)
        && !token.is_any(&TYPE_WORDS)
        && !token.is("decltype")
        && !token.text.starts_with(b"__")
}

/// From a function's parameters on: the end of the declaration, and the start of any body.
fn function_end(code: &[Token], parameters: usize) -> Option<(usize, Option<usize>)> {
    let mut at = group_end(code, parameters)?;
    loop {
        at = match code.get(at)?.text {
            b";" => return Some((at + 1, None)),
            b"{" => return Some((group_end(code, at)?, Some(at))),
            b"," | b":" | b"try" | b"requires" | b"}" => return None,
            b"<" => angle_end(code, at)?,
            _ => group_end(code, at).unwrap_or(at + 1),
        };
    }
}

/// From the end of a variable's name on. A comma may only be one between template arguments: a second declarator has
/// no `<` open before it, or else needs a `=` of its own to close that.
fn initialiser_end(code: &[Token], start: usize) -> Option<usize> {
    let end = statement_end(code, start)?;
    let (mut at, mut angles, mut commas, mut assignments) = (start, 0, 0, 0);
    while at < end {
        match code[at].text {
            b"<" => angles += 1,
            b">" => angles -= 1,
            b"=" => assignments += 1,
            b"," if angles <= 0 => return None,
            b"," => commas += 1,
            _ => {}
        }
        at = group_end(code, at).unwrap_or(at + 1);
    }
    (commas == 0 || angles == 0 && assignments <= 1).then_some(end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::syntax::code, *};

    fn parsed(text: &str) -> Option<(Shape, String)> {
        let code = code(text.as_bytes());
        let Declaration { shape, names, end } = parse(&code, 0)?;
        assert_eq!(end, code.len(), "{text}");
        Some((shape, String::from_iter(names.iter().map(|&at| str::from_utf8(code[at].text).unwrap()))))
    }

    #[test]
    fn each_shape_gives_its_names() {
        for (text, shape, names) in [
            ("template <int N> using x = S<N, (1 > 2)>;", Shape::Alias, "x"),
            ("typedef float x __attribute__((ext_vector_type(4)));", Shape::Alias, "x"),
            ("using ns::f;", Shape::Import, ""),
            ("static constexpr ::ns::T<1>::type const* x = f<1, 2>(3, 4);", Shape::Entity, "x"),
            ("constexpr bool x = N < 4;", Shape::Entity, "x"),
            ("struct alignas(8) x final : B<T{}> { int y; };", Shape::Entity, "x"),
            ("enum x : int { a = 1, b };", Shape::Entity, "xab"),
            ("enum class x { a };", Shape::Entity, "x"),
            ("long x::bytes() const { return 1; }", Shape::Entity, "x"),
            ("inline int x() { return 1; }", Shape::Entity, "x"),
            ("__attribute__((global)) void x(int* p) {}", Shape::PlainFunction, "x"),
            ("template <> float x<A, b::c>(const C& s) { return 0; }", Shape::Specialisation, "x"),
            ("template void x<16, 3>(V& v);", Shape::Specialisation, "x"),
            ("template <> int x<int>::member() { return 1; }", Shape::Entity, "x"),
        ] {
            assert_eq!(parsed(text), Some((shape, names.to_owned())), "{text}");
        }
    }

    #[test]
    fn what_may_declare_more_is_no_shape() {
        for text in [
            "int x = 1, y = 2;",
            "int x = a < b, y = c > d;",
            "int x = a < b, y(3);",
            "int x(), y();",
            "static T (x);",
            "void (*x)(int);",
            "auto [x, y] = p;",
            "struct T {} x;",
            "typedef struct { int y; } x;",
            "using x = struct y {};",
            "void x(struct y*);",
            "bool operator==(T, T);",
            "enum { x };",
            "constexpr auto x = [] { return 1; };",
            "using enum E;",
            "inline namespace x {}",
        ] {
            assert_eq!(parsed(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_declaration_lies_within_its_text(text in "(template |struct |enum |using |int |x |::|[<>(){},;=\\[\\]])*") {
            let code = code(text.as_bytes());
            if let Some(found) = parse(&code, 0) {
                prop_assert!(found.end <= code.len() && found.names.iter().all(|&name| name < found.end));
            }
        }
    }
}
