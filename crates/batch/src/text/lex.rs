//! C++ tokens, without preprocessing. A directive is one token, and comments are dropped.

use memchr::{memchr, memmem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Word,
    Literal,
    Punctuation,
    Directive,
    /// A comment or a raw string that runs to the end of the text.
    Unclosed,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'t> {
    pub kind: Kind,
    pub text: &'t [u8],
    pub start: usize,
}

impl<'t> Token<'t> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(&self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// The tokens of a directive after its `#`. Any other token has none.
    pub fn operands(&self) -> Tokens<'t> {
        let text = if self.kind == Kind::Directive { self.text } else { b"" };
        Tokens { text, at: 1, starts_line: false }
    }

    /// Such as `include` or `pragma`. It is empty unless this is a directive.
    pub fn directive(&self) -> &'t [u8] {
        self.operands().next().map_or(b"", |name| name.text)
    }
}

#[derive(Clone)]
pub struct Tokens<'t> {
    text: &'t [u8],
    at: usize,
    starts_line: bool,
}

pub fn tokens(text: &[u8]) -> Tokens<'_> {
    Tokens { text, at: 0, starts_line: true }
}

impl<'t> Iterator for Tokens<'t> {
    type Item = Token<'t>;

    fn next(&mut self) -> Option<Token<'t>> {
        while let Some(length) = blank_length(self.text.get(self.at..)?) {
            self.starts_line |= self.text[self.at] == b'\n';
            self.at += length;
        }
        let (start, rest) = (self.at, &self.text[self.at..]);
        let (kind, length) = match rest.first()? {
            b'#' if self.starts_line => directive(rest),
            _ => token(rest),
        };
        (self.at, self.starts_line) = (start + length, false);
        Some(Token { kind, text: &rest[..length], start })
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Of a backslash that joins two lines, at the start of `text`.
fn splice_length(text: &[u8]) -> Option<usize> {
    let after = text.strip_prefix(b"\\")?;
    let spaces = after.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
    (after.get(spaces) == Some(&b'\n')).then_some(spaces + 2)
}

/// Of white space or a closed comment at the start of `text`.
fn blank_length(text: &[u8]) -> Option<usize> {
    match text {
        [b' ', ..] => Some(text.iter().take_while(|&&byte| byte == b' ').count()),
        [b'\t'..=b'\r', ..] => Some(1),
        [b'/', b'/', ..] => {
            let mut end = 0;
            while let Some(length) = memchr(b'\n', &text[end..]) {
                if !text[end..end + length].trim_ascii_end().ends_with(b"\\") {
                    return Some(end + length);
                }
                end += length + 1;
            }
            Some(text.len())
        }
        [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map(|at| at + 4),
        _ => splice_length(text),
    }
}

fn directive(text: &[u8]) -> (Kind, usize) {
    let mut at = 1;
    while text.get(at).is_some_and(|&byte| byte != b'\n') {
        let (kind, length) =
            blank_length(&text[at..]).map_or_else(|| token(&text[at..]), |it| (Kind::Word, it));
        if kind == Kind::Unclosed {
            return (kind, text.len());
        }
        at += length;
    }
    (Kind::Directive, at)
}

fn token(text: &[u8]) -> (Kind, usize) {
    match text {
        [b'0'..=b'9', ..] => {
            let continues = |at: usize| match text[at] {
                b'\'' => text.get(at + 1).is_some_and(u8::is_ascii_alphanumeric),
                byte => byte == b'.' || is_word_byte(byte),
            };
            (Kind::Literal, (0..text.len()).take_while(|&at| continues(at)).count())
        }
        [b'"' | b'\'', ..] => (Kind::Literal, quoted_length(text)),
        [byte, ..] if is_word_byte(*byte) => {
            let length = text.iter().take_while(|&&byte| is_word_byte(byte)).count();
            match (&text[..length], text.get(length)) {
                (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", Some(b'"')) => raw_string(text, length + 1),
                (b"L" | b"u" | b"U" | b"u8", Some(b'"' | b'\'')) => {
                    (Kind::Literal, length + quoted_length(&text[length..]))
                }
                _ => (Kind::Word, length),
            }
        }
        [b'/', b'*', ..] => (Kind::Unclosed, text.len()),
        [b':', b':', ..] | [b'-', b'>', ..] | [b'=' | b'!' | b'<' | b'>', b'=', ..] | [b'<', b'<', ..] => {
            (Kind::Punctuation, 2)
        }
        _ => (Kind::Punctuation, 1),
    }
}

fn raw_string(text: &[u8], delimiter: usize) -> (Kind, usize) {
    let length = memchr(b'(', &text[delimiter..]).and_then(|length| {
        let close = [b")", &text[delimiter..delimiter + length], b"\""].concat();
        Some(delimiter + memmem::find(&text[delimiter..], &close)? + close.len())
    });
    length.map_or((Kind::Unclosed, text.len()), |length| (Kind::Literal, length))
}

/// An unclosed quote, as in `#error don't`, ends with its line.
fn quoted_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\n' => return at,
            b'\\' => at += splice_length(&text[at..]).unwrap_or(2),
            _ if byte == text[0] => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_strings_and_joined_lines_hide_directives() {
        let text = "/*\n#a */ # b \\\r\n c /* \n */ 'd\nR\"x(\n#e)\")x\" 1'0 // \\\n#f\nu8\"#\" #";
        let found = Vec::from_iter(tokens(text.as_bytes()).map(|it| str::from_utf8(it.text).unwrap()));
        assert_eq!(found, ["# b \\\r\n c /* \n */ 'd", "R\"x(\n#e)\")x\"", "1'0", "u8\"#\"", "#"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn tokens_follow_each_other(text in "(R\"|/\\*|\\*/|//|[#\"'()\\\\\n a1é])*") {
            let mut end = 0;
            for token in tokens(text.as_bytes()) {
                prop_assert!(token.start >= end && !token.text.is_empty());
                prop_assert!(token.operands().count() < token.text.len());
                end = token.end();
            }
        }
    }
}
