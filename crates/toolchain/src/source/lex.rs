//! C++ tokens, without preprocessing. A directive is one token, and comments are dropped.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Literal,
    Punctuation,
    Directive,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'t> {
    pub kind: Kind,
    pub text: &'t str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Every run of letters, digits and underscores, in comments and strings too.
pub(crate) fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| !is_word_byte(byte)).filter(|word| !word.is_empty())
}

pub(super) fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let (mut at, mut starts_line) = (0, true);
    while let Some(&byte) = text.as_bytes().get(at) {
        let rest = &text[at..];
        if let Some(length) = blank_length(rest) {
            starts_line |= byte == b'\n';
            at += length;
            continue;
        }
        let (kind, length) =
            if byte == b'#' && starts_line { (Kind::Directive, directive_length(rest)) } else { token(rest) };
        tokens.push(Token { kind, text: &rest[..length], start: at });
        (at, starts_line) = (at + length, false);
    }
    tokens
}

/// Of white space or a comment at the start of `text`.
fn blank_length(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [b'/', b'/', ..] => {
            let is_end = |&(at, _): &(usize, &str)| !text[..at].trim_end_matches('\r').ends_with('\\');
            Some(text.match_indices('\n').find(is_end).map_or(text.len(), |(at, _)| at))
        }
        [b'/', b'*', ..] => Some(text[2..].find("*/").map_or(text.len(), |at| at + 4)),
        [byte, ..] if byte.is_ascii_whitespace() => Some(1),
        _ => None,
    }
}

fn directive_length(text: &str) -> usize {
    let mut at = 1;
    while at < text.len() && !text[at..].starts_with('\n') {
        let rest = &text[at..];
        let continuation = ["\\\n", "\\\r\n"].into_iter().find(|splice| rest.starts_with(splice));
        at += continuation.map(str::len).or_else(|| blank_length(rest)).unwrap_or_else(|| token(rest).1);
    }
    at
}

fn token(text: &str) -> (Kind, usize) {
    let bytes = text.as_bytes();
    let run = |accept: fn(u8) -> bool| bytes.iter().position(|&byte| !accept(byte)).unwrap_or(bytes.len());
    match bytes {
        [b'0'..=b'9', ..] => (Kind::Literal, run(|byte| is_word_byte(byte) || matches!(byte, b'.' | b'\''))),
        [b'"' | b'\'', ..] => (Kind::Literal, quoted_length(bytes)),
        [byte, ..] if is_word_byte(*byte) => {
            let length = run(is_word_byte);
            match (&text[..length], text[length..].strip_prefix('"').and_then(|rest| rest.split_once('('))) {
                ("R" | "LR" | "uR" | "UR" | "u8R", Some((delimiter, _))) => {
                    let close = format!("){delimiter}\"");
                    (Kind::Literal, text.find(&close).map_or(text.len(), |at| at + close.len()))
                }
                _ => (Kind::Word, length),
            }
        }
        [b':', b':', ..] | [b'-', b'>', ..] | [b'=' | b'!' | b'<', b'=', ..] | [b'<', b'<', ..] => {
            (Kind::Punctuation, 2)
        }
        _ => (Kind::Punctuation, 1),
    }
}

/// An unclosed quote, as in `#error don't`, ends with its line.
fn quoted_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\n' => return at,
            b'\\' => at += 2,
            _ if byte == bytes[0] => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}
