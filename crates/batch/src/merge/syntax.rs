//! The brackets and attributes of expanded C++. Each function takes tokens without directives.

use crate::text::lex::{Kind, Token, tokens};

pub const CLASS_KEYS: [&str; 4] = ["struct", "class", "union", "enum"];

pub fn code(text: &[u8]) -> Vec<Token<'_>> {
    tokens(text).filter(|token| token.kind != Kind::Directive).collect()
}

pub fn is_at(code: &[Token], at: usize, text: &str) -> bool {
    code.get(at).is_some_and(|token| token.is(text))
}

/// The place after the bracket that closes the one at `open`.
pub fn group_end(code: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, token) in code.iter().enumerate().skip(open) {
        match token.text {
            b"(" | b"[" | b"{" => depth += 1,
            b")" | b"]" | b"}" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 {
            return (at > open).then_some(at + 1);
        }
    }
    None
}

/// The place after the `>` that closes the `<` at `open`. `None` if a comparison makes that unclear.
pub fn angle_end(code: &[Token], open: usize) -> Option<usize> {
    let (mut at, mut depth) = (open, 0_usize);
    loop {
        match code.get(at)?.text {
            b"<" => depth += 1,
            b">" => depth = depth.checked_sub(1)?,
            b"(" | b"[" | b"{" => at = group_end(code, at)? - 1,
            b";" | b")" | b"]" | b"}" => return None,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The place after an attribute that starts at `at`.
pub fn attribute_end(code: &[Token], at: usize) -> Option<usize> {
    match code.get(at)?.text {
        b"__attribute__" | b"__attribute" | b"__declspec" | b"alignas" => group_end(code, at + 1),
        b"[" if is_at(code, at + 1, "[") => group_end(code, at),
        _ => None,
    }
}

pub fn after_attributes(code: &[Token], mut at: usize) -> usize {
    while let Some(end) = attribute_end(code, at) {
        at = end;
    }
    at
}

/// The names in an attribute that starts at `at`, without the underscores that may surround them.
pub fn attribute_names<'t>(code: &[Token<'t>], at: usize) -> Vec<&'t [u8]> {
    let (mut names, mut depth) = (Vec::new(), 0);
    let own_depth = match code[at].text {
        b"alignas" => return names,
        b"__declspec" => 1,
        _ => 2,
    };
    for place in at..attribute_end(code, at).unwrap_or(at) {
        let token = code[place];
        match token.text {
            b"(" | b"[" | b"{" => depth += 1,
            b")" | b"]" | b"}" => depth -= 1,
            name if depth == own_depth && token.kind == Kind::Word && !is_at(code, place + 1, "::") => {
                names.push(name.strip_prefix(b"__").and_then(|it| it.strip_suffix(b"__")).unwrap_or(name));
            }
            _ => {}
        }
    }
    names
}

/// Whether one of `words` stands outside the arguments of an assertion, which only prints them.
pub fn mentions_outside_assertions(code: &[Token], words: &[&str]) -> bool {
    let mut at = 0;
    while let Some(token) = code.get(at) {
        if token.text.starts_with(b"__") {
            if token.is_any(words) {
                return true;
            }
            if token.is_any(&["__assert_fail", "__glibcxx_assert_fail"]) {
                at = group_end(code, at + 1).unwrap_or(at + 1) - 1;
            }
        }
        at += 1;
    }
    false
}
