//! A file's text, for errors that show the line at fault.

use std::{fmt::Display, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::{names::did_you_mean, text_file};

const MAX_MEGABYTES: u64 = 16;
const SHOWN_LETTERS: usize = 100;

#[derive(Clone)]
pub struct Document {
    name: Arc<str>,
    pub text: Arc<str>,
}

impl Document {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self::new(&path.to_string_lossy(), &text_file::read(path, MAX_MEGABYTES)?))
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            // Serde quotes an unknown name, and then the known ones.
            let mut quoted = error.message().split('`').skip(1).step_by(2);
            let message = match quoted.next() {
                Some(name) if error.message().starts_with("unknown") => {
                    format!("`{name}` is not known here{}", did_you_mean(name, quoted))
                }
                _ => error.message().to_owned(),
            };
            self.error(&Spanned::new(error.span().unwrap_or(0..0), ()), message)
        })
    }

    pub fn error<T>(&self, place: &Spanned<T>, message: impl Display) -> anyhow::Error {
        let (before, after) = self.text.split_at_checked(place.span().start).unwrap_or((&self.text, ""));
        let (line, lead) = (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap_or_default());
        let column = lead.chars().count();
        let skipped = column.saturating_sub(SHOWN_LETTERS / 2);
        let letters = lead.chars().chain(after.chars().take_while(|&letter| letter != '\n'));
        let shown: String = letters.skip(skipped).take(SHOWN_LETTERS).collect();
        let message = message.to_string();
        let (message, hint) = message.split_at(message.find("\nhint:").unwrap_or(message.len()));
        let (name, shown, indent) = (&self.name, shown.replace('\t', " "), " ".repeat(column - skipped));
        anyhow!("{name}:{line}:{}: {message}\n  {shown}\n  {indent}^{hint}", column + 1)
    }
}
