//! Reads enough of a C++ source to tell whether it means the same beside others in one translation unit.

mod declarations;
mod directives;
pub(crate) mod kernel_bodies;
mod lex;
mod shape;
mod syntax;

pub(crate) use lex::identifiers;
pub(crate) use shape::{Edit, Include, Shape};

/// How the name starts of a namespace that only one generated source has.
pub const PRIVATE_NAMESPACE: &str = "wavekiln_variant_";

/// The directives at the start of a source, up to the last `#include` that no conditional is open around, and the rest.
pub fn split_after_includes(text: &str) -> (String, &str) {
    let (mut end, mut depth, mut has_include) = (0, 0, false);
    for token in lex::tokens(text).iter().take_while(|token| token.kind == lex::Kind::Directive) {
        let directive = token.text[1..].trim_start();
        depth += i32::from(directive.starts_with("if")) - i32::from(directive.starts_with("endif"));
        has_include |= directive.starts_with("include");
        if depth == 0 && std::mem::take(&mut has_include) {
            end = token.end();
        }
    }
    (format!("{}\n", &text[..end]), &text[end..])
}
