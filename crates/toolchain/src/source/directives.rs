//! The preprocessor's lines in a source: its includes, its switches and its conditionals.

use super::{
    lex::{Kind, Token, tokens},
    shape::{Edit, Include, Outcome, Shape},
    syntax::nesting,
};

impl Shape {
    /// Returns the tokens that are not directives.
    pub(super) fn read_directives<'t>(&mut self, all: &[Token<'t>]) -> Outcome<Vec<Token<'t>>> {
        let (mut code, mut depth, mut conditionals) = (Vec::new(), 0i32, Vec::new());
        for token in all {
            if token.kind != Kind::Directive {
                depth += nesting(token);
                code.push(*token);
                continue;
            }
            let parts = tokens(&token.text[1..]);
            match parts.iter().map(|part| part.text).collect::<Vec<_>>()[..] {
                ["include", ..] if !code.is_empty() || !conditionals.is_empty() => {
                    return Err("it has an `#include` after a declaration or under a condition".into());
                }
                ["include", ..] => {
                    let operand = token.text[1 + parts[0].end()..].trim_start();
                    let quoted = operand.starts_with('"');
                    let name = operand
                        .strip_prefix(['"', '<'])
                        .and_then(|rest| rest.split_once(if quoted { '"' } else { '>' }));
                    let (name, _) = name.ok_or("a macro names one of its headers")?;
                    self.includes.push(Include { name: name.to_owned(), quoted });
                    self.edits.push((token.start..token.end(), Edit::Remove));
                }
                [
                    word @ ("if" | "ifdef" | "ifndef" | "elif" | "elifdef" | "elifndef" | "else" | "endif"),
                    ..,
                ] => {
                    // Declarations are read through all branches at once, so each branch must be whole.
                    if !word.starts_with("if") && conditionals.pop() != Some(depth) {
                        return Err("a branch of one of its conditionals opens or closes a bracket".into());
                    }
                    if token.text.contains("__has_include") {
                        return Err("it tests for a header".into());
                    }
                    conditionals.extend((word != "endif").then_some(depth));
                    self.edits.push((token.end()..token.end(), Edit::Resynchronise));
                }
                []
                | ["error" | "warning", ..]
                | ["pragma", "message", ..]
                | ["pragma", "unroll" | "nounroll", ..]
                | ["pragma", "clang", "loop", ..] => {}
                // They affect only warnings, and a batch ends their effect with the file.
                ["pragma", "clang" | "GCC", "diagnostic", ..] => {}
                ["pragma", ..] => return Err("it has a pragma".into()),
                ["define", name, ref value @ ..]
                    if self.edits.len() == self.switches.len()
                        && code.is_empty()
                        && parts[2..].iter().all(|part| part.kind == Kind::Literal) =>
                {
                    self.switches.push(format!("#define {name} {}\n", value.join(" ")));
                    self.edits.push((token.start..token.end(), Edit::Remove));
                }
                ["define" | "undef", ..] => return Err("it has macros of its own".into()),
                [other, ..] => return Err(format!("it has a `#{other}` directive")),
            }
        }
        if conditionals.is_empty() { Ok(code) } else { Err("one of its conditionals does not end".into()) }
    }
}
