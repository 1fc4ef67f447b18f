//! The little of C++'s grammar that brackets reveal: where a declaration ends, and which function it declares.

use super::lex::{Kind, Token};

/// A parenthesis after one of these does not open a parameter list.
const NOT_FUNCTIONS: [&str; 5] = ["__attribute__", "__launch_bounds__", "decltype", "alignas", "requires"];

pub(super) fn nesting(token: &Token) -> i32 {
    i32::from(matches!(token.text, "(" | "[" | "{")) - i32::from(matches!(token.text, ")" | "]" | "}"))
}

/// Up to its semicolon, or to the end of its body if it is a function.
pub(super) fn declaration_length(code: &[Token]) -> Result<usize, String> {
    let mut depth = 0;
    for (index, token) in code.iter().enumerate() {
        depth += nesting(token);
        if depth == 0 && token.text == "operator" {
            return Err("it overloads an operator".into());
        }
        let is_function = || function_name(&outer_tokens(split_template_header(&code[..=index]).1)).is_some();
        if depth == 0 && (token.text == ";" || (token.text == "}" && is_function())) {
            return Ok(index + 1);
        }
        if depth < 0 {
            break;
        }
    }
    Err(format!(
        "it has a macro call or an unfinished declaration: `{}`",
        code.first().map_or("", |token| token.text)
    ))
}

/// The parameters of a leading `template <...>`, and what follows it.
pub(super) fn split_template_header<'a, 't>(
    code: &'a [Token<'t>],
) -> (Option<&'a [Token<'t>]>, &'a [Token<'t>]) {
    let length = match code {
        [keyword, open, ..] if keyword.text == "template" && open.text == "<" => group_length(&code[1..]),
        _ => None,
    };
    length.map_or((None, code), |length| (Some(&code[2..length]), &code[1 + length..]))
}

/// Of the brackets that open at the start of `code`. `None` if they do not close, as with a less-than sign.
pub(super) fn group_length(code: &[Token]) -> Option<usize> {
    let is_angled = code.first()?.text == "<";
    let (mut depth, mut angles) = (0, 0);
    let closes = |token: &Token| {
        depth += nesting(token);
        if is_angled && depth == 0 {
            angles += i32::from(token.text == "<") - i32::from(token.text == ">");
        }
        depth == 0 && angles == 0
    };
    code.iter().position(closes).map(|last| last + 1)
}

/// The tokens outside all brackets, with each outermost pair of brackets left empty.
pub(super) fn outer_tokens<'t>(code: &[Token<'t>]) -> Vec<Token<'t>> {
    let (mut outer, mut at) = (Vec::new(), 0);
    while let Some(token) = code.get(at) {
        let length =
            if token.text == "<" || nesting(token) > 0 { group_length(&code[at..]).unwrap_or(1) } else { 1 };
        outer.push(*token);
        outer.extend((length > 1).then(|| code[at + length - 1]));
        at += length;
    }
    outer
}

/// The name before the parameter list, if a return type comes before that.
pub(super) fn function_name<'t>(outer: &[Token<'t>]) -> Option<Token<'t>> {
    let head =
        &outer[..outer.iter().position(|token| matches!(token.text, "=" | "{")).unwrap_or(outer.len())];
    let open =
        (1..head.len()).find(|&at| head[at].text == "(" && !NOT_FUNCTIONS.contains(&head[at - 1].text))?;
    let name = open.checked_sub(if head[open - 1].text == ">" { 3 } else { 1 })?;
    let is_type = matches!(head[0].text, "struct" | "class" | "enum" | "union" | "typedef");
    (name > 0 && head[name].kind == Kind::Word && !is_type).then(|| head[name])
}
