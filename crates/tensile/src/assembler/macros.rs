//! Assembler macros. As in LLVM, a space separates arguments unless an operator follows it.

use std::borrow::Cow;

use super::statements::{Statements, split_word};
use super::{Result, refuse};

pub(super) struct Macro<'a> {
    parameters: Vec<Parameter<'a>>,
    body: Vec<&'a str>,
}

struct Parameter<'a> {
    name: &'a str,
    required: bool,
}

impl<'a> Macro<'a> {
    /// `header` is what follows `.macro`. Returns the macro's name too.
    pub fn read(header: &'a str, statements: &mut Statements<'a>) -> Result<(&'a str, Self)> {
        let mut words = header.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
        let Some(name) = words.next() else { return refuse(".macro") };
        let mut parameters = Vec::new();
        while let Some(word) = words.next() {
            let (name, qualifier) = split_word(word);
            // Anything but a comma after `=` would be a default value.
            let empty_default =
                qualifier == "=" && (words.peek().is_none() || header.contains(&format!("{word},")));
            if name.is_empty() || !(matches!(qualifier, "" | ":req") || empty_default) {
                return refuse(header);
            }
            parameters.push(Parameter { name, required: qualifier == ":req" });
        }
        let mut body = Vec::new();
        loop {
            match statements.next()? {
                Some(".endm" | ".endmacro") => return Ok((name, Self { parameters, body })),
                Some(statement) if !statement.starts_with(".macro") => body.push(statement),
                _ => return refuse(header),
            }
        }
    }

    /// Passes each statement of the expansion to `visit`.
    pub fn expand(&self, call: &str, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let arguments = split_arguments(call)?;
        let argument = |place: usize| arguments.get(place).map_or("", |argument| argument.as_ref());
        let missing =
            |(place, parameter): (usize, &Parameter)| parameter.required && argument(place).is_empty();
        if arguments.len() > self.parameters.len() || self.parameters.iter().enumerate().any(missing) {
            return refuse(call);
        }
        let mut expanded = String::new();
        for &statement in &self.body {
            expanded.clear();
            let mut rest = statement;
            while let Some((before, after)) = rest.split_once('\\') {
                expanded.push_str(before);
                let name;
                (name, rest) = split_word(after);
                match self.parameters.iter().position(|parameter| parameter.name == name) {
                    Some(place) => expanded.push_str(argument(place)),
                    None if after.starts_with("()") => rest = &after[2..],
                    None => return refuse(statement),
                }
            }
            expanded.push_str(rest);
            visit(expanded.trim_ascii())?;
        }
        Ok(())
    }
}

fn split_arguments(call: &str) -> Result<Vec<Cow<'_, str>>> {
    let is_operator = |byte: u8| b"+-~/*|^&!<>".contains(&byte);
    let bytes = call.as_bytes();
    let mut arguments = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let start = at;
        let mut dropped_spaces = Vec::new();
        let mut depth = 0u32;
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b',' if depth == 0 => break,
                b' ' | b'\t' if depth == 0 => {
                    let next = bytes.len() - bytes[at..].trim_ascii_start().len();
                    if !is_operator(bytes[at - 1]) && !bytes.get(next).copied().is_some_and(is_operator) {
                        break;
                    }
                    dropped_spaces.push(at..next);
                    at = next - 1;
                }
                b'(' => depth += 1,
                b')' => depth = depth.saturating_sub(1),
                // Named arguments and strings follow other rules.
                b'=' | b'"' | b'\'' => return refuse(call),
                _ => {}
            }
            at += 1;
        }
        let mut argument = Cow::Borrowed(&call[start..at]);
        for spaces in dropped_spaces.into_iter().rev() {
            argument.to_mut().drain(spaces.start - start..spaces.end - start);
        }
        arguments.push(argument);
        let rest = bytes[at..].trim_ascii_start();
        let after_comma = rest.strip_prefix(b",").map(<[u8]>::trim_ascii_start);
        if after_comma.is_some_and(<[u8]>::is_empty) {
            arguments.push(Cow::Borrowed(""));
        }
        at = bytes.len() - after_comma.unwrap_or(rest).len();
    }
    Ok(arguments)
}
