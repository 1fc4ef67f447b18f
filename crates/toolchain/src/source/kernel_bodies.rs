//! Spares a pass the bodies of kernels.
//!
//! The host needs only a kernel's signature, yet clang instantiates its body and all that it calls, and throws that
//! away. Under `if constexpr (false)` a body is still parsed, but not instantiated.

use super::{
    lex::{Kind, Token, tokens},
    syntax::group_length,
};

/// `text` with the body of each kernel discarded, on the same lines. `None` if there is none to discard.
pub(crate) fn discard(text: &str) -> Option<String> {
    let tokens = tokens(text);
    let (mut edited, mut copied) = (String::new(), 0);
    for (place, token) in tokens.iter().enumerate() {
        if token.text == "__global__"
            && token.start >= copied
            && let Some((start, end)) = body(&tokens[place..])
        {
            edited.extend([&text[copied..start], "if constexpr (false) {", &text[start..end], "}"]);
            copied = end;
        }
    }
    (copied > 0).then(|| edited + &text[copied..])
}

/// What lies between the braces of the function that `tokens` start in.
fn body(tokens: &[Token]) -> Option<(usize, usize)> {
    let open = tokens.iter().position(|token| matches!(token.text, "{" | ";" | "requires"))?;
    let (mut parentheses, mut conditionals) = (0_usize, 0_usize);
    for token in &tokens[..open] {
        match (token.text, directive(token)) {
            ("(", _) => parentheses += 1,
            (")", _) => parentheses = parentheses.checked_sub(1)?,
            (_, Some(name)) if name.starts_with("if") => conditionals += 1,
            (_, Some(name)) if name.starts_with("endif") => conditionals = conditionals.checked_sub(1)?,
            (_, Some(_)) if conditionals == 0 => return None,
            _ => {}
        }
    }
    if (tokens[open - 1].text, tokens[open].text, parentheses, conditionals) != (")", "{", 0, 0) {
        return None;
    }
    let body = &tokens[open..][..group_length(&tokens[open..])?];
    ends_alike_in_every_branch(body).then_some((body.first()?.end(), body.last()?.start))
}

/// Whether `body` holds whole conditionals, whose branches each close the braces that they open.
fn ends_alike_in_every_branch(body: &[Token]) -> bool {
    let mut open = Vec::new();
    let nests = body.iter().all(|token| {
        match (token.text, directive(token)) {
            ("{", _) => open.push('{'),
            ("}", _) => return open.pop() == Some('{'),
            (_, Some(name)) if name.starts_with("if") => open.push('#'),
            (_, Some(name)) if name.starts_with("el") => return open.last() == Some(&'#'),
            (_, Some(name)) if name.starts_with("endif") => return open.pop() == Some('#'),
            (_, Some(name)) => return name.starts_with("pragma"),
            _ => {}
        }
        true
    });
    nests && open.is_empty()
}

fn directive<'t>(token: &Token<'t>) -> Option<&'t str> {
    (token.kind == Kind::Directive).then(|| token.text[1..].trim_start())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_body_is_discarded_on_its_own_lines() {
        let text = |body: &str| {
            format!("__global__ void\n#if A\nbounds(1)\n#endif\nk(int a) {{{body}}}\nvoid host() {{ k(); }}")
        };
        for body in [
            "\n#pragma unroll\nfor (;;) { f('}'); } // }\n",
            "\n#if DEVICE\nK{}(a);\n#elif B\n#ifdef C\n{ f(); }\n#endif\n#else\nignore = a;\n#endif\n",
        ] {
            assert_eq!(discard(&text(body)), Some(text(&format!("if constexpr (false) {{{body}}}"))));
        }
    }

    #[test]
    fn what_may_be_no_body_is_left() {
        for text in [
            "__global__ void k(); void host() {}",
            "#define KERNEL __global__\nvoid host() {}",
            "DECLARE(__global__) void host() {}",
            "__global__ void k(T t = T() {}) {}",
            "__global__ void k() requires requires(T t) { t.a; } {}",
            "#if A\n__global__\n#endif\nvoid maybe_host() {}",
            "#if A\n__global__ void k()\n#else\nvoid host()\n{}\n#endif",
            "__global__ void k() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n} } }",
            "__global__ void k() {\n#if A\n}\n#else\n}\n#endif",
            "__global__ void k() { {\n#if A\n} } void host() { {\n#endif\n} }",
            "__global__ void k() {\n#include \"body.inc\"\n}",
        ] {
            assert_eq!(discard(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn lines_stay_in_place(text in "(__global__ |\\(\\)|[(){};é\n]|#if|#endif)*") {
            prop_assert!(discard(&text).is_none_or(|edited| edited.lines().count() == text.lines().count()));
        }
    }
}
