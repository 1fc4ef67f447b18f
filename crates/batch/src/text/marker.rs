//! Line markers, such as `# 12 "a.h" 1`, by which a preprocessor's output says where its lines came from.

use super::lex::{Kind, Token, tokens};

pub struct Marker<'t> {
    pub line: usize,
    /// With its quotes and escapes.
    pub file: &'t [u8],
    pub enters: bool,
    pub returns: bool,
}

impl<'t> Marker<'t> {
    pub fn parse(token: &Token<'t>) -> Option<Self> {
        let mut operands = token.operands();
        let line = str::from_utf8(operands.next()?.text).ok()?.parse().ok()?;
        let file = operands.next().filter(|file| file.kind == Kind::Literal)?.text;
        let flag = operands.next().map(|flag| flag.text);
        Some(Self { line, file, enters: flag == Some(b"1"), returns: flag == Some(b"2") })
    }

    /// As a message shows it.
    pub fn path(&self) -> String {
        let mut rest = self.file.get(1..self.file.len() - 1).unwrap_or_default();
        let mut path = Vec::new();
        while let [first, after @ ..] = rest {
            let (byte, after) = match (first, after) {
                (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..]) => {
                    ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
                }
                (b'\\', [escaped, after @ ..]) => (*escaped, after),
                _ => (*first, after),
            };
            path.push(byte);
            rest = after;
        }
        String::from_utf8_lossy(&path).into_owned()
    }
}

/// `path` as a marker writes it.
pub fn quoted(path: &str) -> String {
    format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\012"))
}

/// The file and line of an offset in a text with markers.
pub fn place(text: &[u8], offset: usize) -> Option<(String, usize)> {
    let before = &text[..offset];
    let (marker, end) =
        tokens(before).filter_map(|token| Some((Marker::parse(&token)?, token.end()))).last()?;
    let lines = memchr::memchr_iter(b'\n', &before[end..]).count();
    Some((marker.path(), (marker.line + lines).saturating_sub(1)))
}
