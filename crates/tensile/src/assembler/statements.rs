//! Splits assembly into statements without their comments.

use memchr::{memchr, memchr2};

use super::{Result, refuse};

pub(super) struct Statements<'a> {
    rest: &'a str,
}

impl<'a> Statements<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { rest: source }
    }

    /// The next statement that is not empty, trimmed.
    pub fn next(&mut self) -> Result<Option<&'a str>> {
        let mut code = "";
        while !self.rest.is_empty() {
            let line_end = memchr(b'\n', self.rest.as_bytes()).unwrap_or(self.rest.len());
            let line = &self.rest[..line_end];
            let comment = comment_start(line);
            let part = line[..comment].trim_ascii();
            if !part.is_empty() {
                // A comment within a statement changes how macro arguments are split.
                if !code.is_empty() {
                    return refuse(line);
                }
                code = part;
            }
            if line[comment..].starts_with("/*") {
                let Some((_, rest)) = self.rest[comment + 2..].split_once("*/") else { return refuse(line) };
                self.rest = rest;
                continue;
            }
            self.rest = self.rest.get(line_end + 1..).unwrap_or_default();
            if !code.is_empty() {
                break;
            }
        }
        Ok((!code.is_empty()).then_some(code))
    }

    /// The untouched text up to the directive `end`, which is passed over.
    pub fn raw_until(&mut self, end: &str) -> Result<&'a str> {
        let Some((text, rest)) = self.rest.split_once(end) else { return refuse(end) };
        self.rest = rest;
        Ok(text)
    }
}

fn comment_start(line: &str) -> usize {
    let bytes = line.as_bytes();
    let mut from = 0;
    while let Some(found) = memchr2(b'/', b';', &bytes[from..]) {
        let at = from + found;
        if bytes[at] == b';' || matches!(bytes.get(at + 1), Some(b'/' | b'*')) {
            return at;
        }
        from = at + 1;
    }
    bytes.len()
}

/// Splits off the leading name or number, which may be empty.
pub(super) fn split_word(text: &str) -> (&str, &str) {
    let is_part = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$');
    text.split_at(text.bytes().position(|byte| !is_part(byte)).unwrap_or(text.len()))
}
