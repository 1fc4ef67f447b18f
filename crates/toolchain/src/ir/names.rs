//! Placeholder names. Device code is optimised and compiled under them, so that its cache key does not depend on
//! what its templates were called, and gets its real names back in the object file.

use std::collections::BTreeMap;

pub(super) const PREFIX: &str = "wk.";
const DIGITS: usize = 7;

/// Of fixed width, so that placeholders sort as their numbers do.
pub(super) fn placeholder(class: char, number: u32) -> String {
    format!("{PREFIX}{class}{number:0DIGITS$}")
}

/// Real names by placeholder.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Names(pub BTreeMap<String, String>);

impl Names {
    /// Replaces the placeholders in `text`, which may be a name derived from one, such as `NAME.kd`.
    pub fn restore(&self, text: &str) -> String {
        let mut restored = String::new();
        let mut rest = text;
        while let Some(at) = rest.find(PREFIX) {
            let end = at + PREFIX.len() + 1 + DIGITS;
            let (replacement, resume) =
                match rest.get(at..end).and_then(|placeholder| self.0.get(placeholder)) {
                    Some(real) => (real.as_str(), end),
                    None => (PREFIX, at + PREFIX.len()),
                };
            restored.extend([&rest[..at], replacement]);
            rest = &rest[resume..];
        }
        restored + rest
    }
}
