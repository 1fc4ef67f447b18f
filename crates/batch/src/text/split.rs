//! Cuts a source after its last `#include`, so that sources with the same head need one run of the preprocessor.

use engine::Blob;

use super::lex::{Kind, Token, tokens};
use crate::way::{Cause, Reason};

/// The file that holds a head.
pub const HEAD: &str = "wk-head";
const HEAD_NAME: &str = "wavekiln-head.cpp";

/// A flattened text's markers name a head by its file or by the path that it stands in for, as the compiler chooses.
pub fn is_head(path: &str) -> bool {
    path == HEAD || path.ends_with(HEAD_NAME)
}

pub struct Split {
    /// The source's name, in rooted form.
    pub path: String,
    /// The name under which the head is read. It is in the source's folder, where quoted includes start.
    pub head_path: String,
    pub head: Blob,
    /// It includes nothing, and closes every conditional that it opens.
    pub rest: Blob,
    pub first_line_of_rest: usize,
}

impl Split {
    pub fn new(path: &str, text: &[u8]) -> Result<Self, Reason> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let line_of = |offset: usize| 1 + memchr::memchr_iter(b'\n', &text[..offset]).count();
        let refuse =
            |cause: Cause, offset| Reason { place: Some((path.to_owned(), line_of(offset))), ..cause.into() };
        if path.contains(';') {
            // The option that gives the compiler the head ends the name there.
            return Err(refuse(Cause::DependsOnItsFile, 0).about(";"));
        }
        let (mut end, mut depth, mut has_include, mut needs_its_name) = (0, 0, false, false);
        for token in tokens(text) {
            match token.directive() {
                b"if" | b"ifdef" | b"ifndef" => depth += 1,
                b"endif" | b"else" | b"elif" | b"elifdef" | b"elifndef" if depth == 0 => {
                    return Err(refuse(Cause::Unbalanced, token.start));
                }
                b"endif" => depth -= 1,
                b"include" | b"include_next" | b"import" => {
                    has_include = true;
                    needs_its_name |= is_computed(&token);
                }
                b"pragma" => needs_its_name |= token.operands().any(|word| word.is("once")),
                _ if token.kind == Kind::Unclosed => return Err(refuse(Cause::Unbalanced, token.start)),
                _ => {}
            }
            // The answer depends on the search path, which only the head gets.
            has_include |= token.operands().any(|word| word.text.starts_with(b"__has_include"));
            if depth == 0 && std::mem::take(&mut has_include) {
                end = text.len().min(token.end() + 1);
            }
        }
        if depth > 0 {
            return Err(refuse(Cause::Unbalanced, text.len()));
        }
        let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        let (end, head_path) = if needs_its_name {
            (text.len(), path.to_owned())
        } else {
            (end, format!("{folder}{HEAD_NAME}"))
        };
        Ok(Self {
            path: path.to_owned(),
            head_path,
            head: Blob::new(&text[..end]),
            rest: Blob::new(&text[end..]),
            first_line_of_rest: line_of(end),
        })
    }
}

/// A macro gives the name, which may be the source's own.
fn is_computed(include: &Token) -> bool {
    include.operands().nth(1).is_some_and(|operand| operand.kind == Kind::Word)
}

/// The directives at the start of a source, up to the last `#include` that no conditional is open around, and the rest.
pub fn split_after_includes(text: &str) -> (String, &str) {
    let (mut end, mut depth, mut has_include) = (0, 0, false);
    for token in tokens(text.as_bytes()).take_while(|token| token.kind == Kind::Directive) {
        let directive = token.directive();
        depth += i32::from(directive.starts_with(b"if")) - i32::from(directive == b"endif");
        has_include |= directive.starts_with(b"include");
        if depth == 0 && std::mem::take(&mut has_include) {
            end = token.end();
        }
    }
    (format!("{}\n", &text[..end]), &text[end..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_head_ends_after_the_conditional_of_the_last_include() {
        let text = "\u{feff}#include <a>\r\n#if B\r\n#include <b>\r\n#endif\r\nint x; // #include <c>\r\n";
        let split = Split::new("wk.base/src/a.cpp", text.as_bytes()).unwrap();
        assert_eq!(split.rest.text().unwrap(), "int x; // #include <c>\r\n");
        assert_eq!((split.first_line_of_rest, &*split.head_path), (5, "wk.base/src/wavekiln-head.cpp"));
    }

    #[test]
    fn a_text_that_would_swallow_its_neighbours_is_refused() {
        for text in ["#if 1\n", "#endif\n#if 1\n", "#else\n", "/* ", "R\"(", "#define A /*\n"] {
            assert_eq!(
                Split::new("a.cpp", text.as_bytes()).err().unwrap().cause,
                Cause::Unbalanced,
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_is_lost(text in "(#include |#if |#endif|<a>|b|/\\*|\\*/|\n)*") {
            if let Ok(split) = Split::new("a.cpp", text.as_bytes()) {
                prop_assert_eq!(split.head.text().unwrap() + &split.rest.text().unwrap(), text);
            }
        }
    }
}
