//! The syntax of depfiles.

use std::collections::HashSet;

/// The prerequisites of the first rule, as clang and lld write them for make.
pub fn parse_depfile(text: &str) -> Vec<String> {
    let mut paths = vec![String::new()];
    let mut chars = text.split_once(": ").map_or("", |(_, rest)| rest).chars().peekable();
    while let Some(char) = chars.next() {
        let literal = match char {
            '\\' if chars.next_if_eq(&'\n').is_some() => None,
            '\\' => chars.next_if(|next| matches!(next, ' ' | '#')).or(Some('\\')),
            '$' => chars.next_if_eq(&'$').or(Some('$')),
            '\n' => break,
            ' ' => None,
            other => Some(other),
        };
        match (literal, paths.last_mut()) {
            (Some(literal), Some(path)) => path.push(literal),
            _ => paths.push(String::new()),
        }
    }
    let mut seen = HashSet::new();
    paths.retain(|path| !path.is_empty() && seen.insert(path.clone()));
    paths
}

pub fn escape_for_make(path: &str) -> String {
    path.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#")
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn depfiles_round_trip(paths in prop::collection::btree_set("[a-c /$#:é]{1,6}", 0..5)) {
            let escaped: Vec<_> = paths.iter().map(|path| escape_for_make(path)).collect();
            let text = format!("x: {}\n\nphony:\n", escaped.join(" \\\n  "));
            prop_assert_eq!(parse_depfile(&text), Vec::from_iter(paths));
        }
    }
}
