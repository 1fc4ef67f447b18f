//! Placeholder names. Device code is optimised and compiled under them, so that twins, which differ only in what their
//! templates are called, are one action. The object then gets its real names.

use foldhash::HashMap;

pub(super) const PREFIX: &str = "wk.";
const DIGITS: usize = 7;

/// Of fixed width, so that placeholders sort as their numbers do.
pub(super) fn placeholder(class: char, number: u32) -> String {
    format!("{PREFIX}{class}{number:0DIGITS$}")
}

/// Real names by placeholder.
pub struct Names<'t>(HashMap<&'t str, &'t str>);

impl<'t> Names<'t> {
    /// Each line of `text` has a placeholder, a space and a name.
    pub fn parse(text: &'t str) -> Self {
        Self(text.lines().filter_map(|line| line.split_once(' ')).collect())
    }

    /// Replaces the placeholders in `text`, which may be a name derived from one, such as `NAME.kd`.
    pub fn restore(&self, text: &str) -> String {
        let mut restored = String::new();
        let mut rest = text;
        while let Some(at) = rest.find(PREFIX) {
            let end = at + PREFIX.len() + 1 + DIGITS;
            let (replacement, resume) =
                match rest.get(at..end).and_then(|placeholder| self.0.get(placeholder)) {
                    Some(real) => (*real, end),
                    None => (PREFIX, at + PREFIX.len()),
                };
            restored.extend([&rest[..at], replacement]);
            rest = &rest[resume..];
        }
        restored + rest
    }
}
