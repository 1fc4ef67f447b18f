//! The names that users type: which are valid, which of them `--only` picks, and what a misspelt one was meant to be.

use anyhow::{Result, bail};

pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_')
}

/// Without patterns, every name is wanted.
pub fn is_wanted(patterns: &[glob::Pattern], name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name))
}

pub fn check_patterns<'a>(
    patterns: &[glob::Pattern],
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    match patterns.iter().find(|pattern| !names.clone().any(|name| pattern.matches(name))) {
        None => Ok(()),
        Some(pattern) => bail!(
            "`--only {pattern}` matches nothing\nhint: it must match a whole name, such as `{}`",
            nearest(pattern.as_str(), names).unwrap_or_default()
        ),
    }
}

fn nearest<N: AsRef<str>>(name: &str, known: impl IntoIterator<Item = N>) -> Option<N> {
    let distance =
        |other: &N| strsim::damerau_levenshtein(&name.to_lowercase(), &other.as_ref().to_lowercase());
    known.into_iter().min_by_key(|other| (distance(other), other.as_ref().to_owned()))
}

/// The end of a message, if there is any name to offer.
pub fn did_you_mean<N: AsRef<str>>(name: &str, known: impl IntoIterator<Item = N>) -> String {
    nearest(name, known).map_or(String::new(), |nearest| format!("; did you mean `{}`?", nearest.as_ref()))
}
