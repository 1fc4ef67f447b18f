//! What one declaration at namespace scope means for a batch.

use super::{
    lex::{Kind, Token},
    shape::{Edit, Outcome, Shape},
    syntax::{declaration_length, function_name, outer_tokens, split_template_header},
};

impl Shape {
    pub(super) fn declare(&mut self, declaration: &[Token], namespace: &str) -> Outcome {
        let (parameters, rest) = split_template_header(declaration);
        let outer = outer_tokens(rest);
        let words: Vec<_> = outer.iter().map(|token| token.text).collect();
        let end = declaration.last().map_or(0, Token::end);
        let has = |word| words.contains(&word);
        let signature = |tokens: &[Token]| {
            tokens.iter().fold(format!("{namespace}:"), |text, token| text + " " + token.text)
        };
        match words[..] {
            ["static_assert", ..] => {}
            ["using" | "namespace", _, "=", ..] => self.rename(outer[1], end),
            ["using", ..] => self.imports.extend([format!("{namespace}: {}", words.join(" "))]),
            ["typedef", .., _, ";"]
                if outer[outer.len() - 2].kind == Kind::Word && !has("{") && !has(",") =>
            {
                self.rename(outer[outer.len() - 2], end);
            }
            ["struct" | "class", _, "{" | ":", ..] | ["enum", "class" | "struct", _, "{" | ":", ..]
                if words.ends_with(&["}", ";"]) =>
            {
                let name = outer[if words[0] == "enum" { 2 } else { 1 }];
                self.rename(name, name.start);
            }
            ["extern", "template", ..] => {
                self.edits.push((declaration[0].start..end, Edit::Extern(signature(&rest[2..]))));
                self.calls_others = true;
            }
            ["template", ..] => {
                self.instantiations.push(signature(&rest[1..]));
                self.exports = true;
            }
            _ => match (function_name(&outer), words.iter().position(|word| matches!(*word, "=" | "{"))) {
                (Some(name), _) => self.declare_function(name, &outer, parameters)?,
                (None, Some(at @ 2..))
                    if has("constexpr")
                        && outer[at - 1].kind == Kind::Word
                        && words[at - 2] != "::"
                        && !has(",")
                        && !words.iter().any(|word| word.starts_with("__")) =>
                {
                    self.rename(outer[at - 1], end);
                }
                _ => {
                    return Err(format!(
                        "it declares more than aliases, constants, types and functions: `{}`",
                        summary(&words)
                    ));
                }
            },
        }
        Ok(())
    }

    /// Templates emit nothing by themselves, so with new names they cannot meet another source's.
    pub(super) fn declare_anonymous(&mut self, mut code: &[Token]) -> Outcome {
        while !code.is_empty() {
            let (declaration, rest) = code.split_at(declaration_length(code)?);
            let (parameters, declared) = split_template_header(declaration);
            if parameters.is_none_or(<[_]>::is_empty) {
                return Err("it has an anonymous namespace with more than templates".into());
            }
            match function_name(&outer_tokens(declared)) {
                Some(name) => {
                    self.hidden.insert(name.text.to_owned());
                    self.rename(name, name.start);
                }
                None => self.declare(declaration, "")?,
            }
            code = rest;
        }
        Ok(())
    }

    fn declare_function(&mut self, name: Token, outer: &[Token], parameters: Option<&[Token]>) -> Outcome {
        let has = |word| outer.iter().any(|token| token.text == word);
        let body_end = outer.last().filter(|token| token.text == "}");
        if has("static") {
            return Err(format!("it has the static function `{}`", name.text));
        }
        // `Type name(value);` defines a variable.
        if body_end.is_none() && !has("void") && parameters.is_none() {
            return Err(format!("it declares `{}`, which may be a variable", name.text));
        }
        self.has_prototypes |= body_end.is_none();
        self.has_bodies |= body_end.is_some();
        let is_specialisation = parameters.is_some_and(<[_]>::is_empty);
        self.exports |= is_specialisation || (parameters.is_none() && !has("inline") && !has("constexpr"));
        match body_end {
            Some(end) if name.text == "main" => {
                self.rename(name, name.start);
                self.edits.push((end.start..end.start, Edit::ReturnZero));
            }
            _ if is_specialisation => *self.specialised.entry(name.text.to_owned()).or_default() += 1,
            _ => self.functions.extend([name.text.to_owned()]),
        }
        Ok(())
    }

    fn rename(&mut self, name: Token, active_from: usize) {
        self.renamed.insert(name.text.to_owned());
        self.edits.push((active_from..active_from, Edit::Activate(name.text.to_owned())));
        self.edits.push((name.start..name.end(), Edit::Declare));
    }
}

fn summary(words: &[&str]) -> String {
    let head = words.iter().take_while(|word| !matches!(**word, "=" | "{" | ";")).take(6);
    head.copied().collect::<Vec<_>>().join(" ")
}
