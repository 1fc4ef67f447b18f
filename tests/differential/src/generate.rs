//! Makes a set from a seed.
//!
//! Every set has a few random features that merging allows. An odd seed adds exactly one hazard, so that
//! only one rule stands between it and a wrong result. Hazards take turns and are not drawn at random,
//! which guarantees that a short run of seeds meets all of them.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::{
    Kind, Set,
    feature::{Draft, Source},
    text::{Entry, entries},
};

/// There are few, because wavekiln asks the driver again for each new list.
const FLAGS: [&str; 8] = ["-O2", "-O2", "-O3", "-O3", "-O0", "-O2 -g", "-O2 -Wall -Werror", "-O2 -std=c++20"];

static MERGEABLE: LazyLock<Vec<Entry>> =
    LazyLock::new(|| entries(include_str!("../text/mergeable.txt")).collect());

static HAZARDS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let files = [
        include_str!("../text/hazards/names.txt"),
        include_str!("../text/hazards/state.txt"),
        include_str!("../text/hazards/spelling.txt"),
        include_str!("../text/hazards/owners.txt"),
        include_str!("../text/hazards/invalid.txt"),
    ];
    let mut hazards = Vec::from_iter(files.into_iter().flat_map(entries));
    // Mixed, so that the first few seeds already have some from each file.
    Rng::with_seed(0).shuffle(&mut hazards);
    hazards
});

/// The same seed always gives the same set.
pub fn generate(seed: u64) -> Set {
    let mut rng = Rng::with_seed(seed);
    let mut features = Vec::from_iter(MERGEABLE.iter());
    rng.shuffle(&mut features);
    features.truncate(rng.u8(2..=5).into());

    let mut flags = rng.choice(FLAGS).unwrap_or_default();
    let mut kind = Kind::Mergeable;
    let (round, turn) = (seed / 2 / HAZARDS.len() as u64, seed / 2 % HAZARDS.len() as u64);
    if seed % 2 == 1 {
        let hazard = &HAZARDS[turn as usize];
        let section = |title| hazard.sections.iter().find(|section| section.title == title);
        flags = section("flags").map_or(flags, |section| section.body);
        kind = if section("invalid").is_some() { Kind::Invalid } else { Kind::Hazard };
        features.insert(rng.usize(..=features.len()), hazard);
    }

    let letters = if rng.u8(..8) == 0 { 'a'..='c' } else { 'a'..='b' };
    let sources = Vec::from_iter(letters.map(Source::new));
    let earlier = rng.usize(..sources.len() - 1);
    let later = rng.usize(earlier + 1..sources.len());
    // Most hazards only reach the text that follows them, so the culprit usually comes first.
    let (culprit, victim) = if round % 3 == 2 { (later, earlier) } else { (earlier, later) };
    let mut draft =
        Draft { rng, header: String::new(), other_files: Default::default(), sources, culprit, victim };
    features.iter().for_each(|feature| draft.add(feature));

    let mut set = Set::new(flags, kind);
    set.features = features.iter().map(|feature| feature.name).collect();
    set.files.insert("common.h".into(), header_text(&draft.header, draft.rng.bool()));
    set.files.extend(draft.other_files);
    set.files
        .extend(draft.sources.iter().map(|source| (format!("{}.cpp", source.letter), source_text(source))));
    set
}

fn header_text(body: &str, has_guard: bool) -> String {
    if has_guard {
        format!("#ifndef COMMON_H\n#define COMMON_H\n#include \"prelude.h\"\n{body}#endif\n")
    } else {
        format!("#pragma once\n#include \"prelude.h\"\n{body}")
    }
}

fn source_text(source: &Source) -> String {
    let Source { letter, before, lead, body, kernel_terms, host_terms, .. } = source;
    let mut text = format!("{before}#include \"common.h\"\n{lead}{body}");
    if !kernel_terms.is_empty() {
        text += &format!("__global__ void store_{letter}(int* out, int v) {{\n");
        for (index, term) in kernel_terms.iter().enumerate() {
            text += &format!("  out[{index}] = {term};\n");
        }
        text += "}\n";
    }
    if !host_terms.is_empty() {
        text += &format!("long probe_{letter}() {{\n  int v = 3;\n");
        for term in host_terms {
            text += &format!("  printf(\"%ld\\n\", long({term}));\n");
        }
        text += "  return v;\n}\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_hundred_seeds_have_every_feature() {
        let seen = Vec::from_iter((0..300).flat_map(|seed| generate(seed).features));
        for feature in MERGEABLE.iter().chain(HAZARDS.iter()) {
            assert!(seen.contains(&feature.name), "{}", feature.name);
        }
    }

    #[test]
    fn sets_repeat_and_keep_no_notation() {
        for seed in 0..300 {
            let set = generate(seed);
            assert_eq!(set, generate(seed));
            assert!(!set.to_string().contains(['$', '@']), "{set}");
        }
    }
}
