//! Chooses which kernels share an optimiser, and which of them are checked.
//!
//! What the optimiser makes of a helper depends on all of its callers in the module, and on the order in which it meets
//! them. Kernels that instantiate the same templates call their helpers in the same ways, so they make the safest
//! company. In CK's pooling sweep, mixing the kernels that output indices with those that do not changes the former.

use std::collections::{BTreeMap, BTreeSet};

/// The templates that a kernel's functions are instances of.
pub(super) type Templates<'t> = BTreeSet<&'t str>;

pub(super) struct Family {
    /// Indices of kernels.
    pub members: Vec<usize>,
    /// Any two templates that a member has, some sample has too.
    pub samples: Vec<usize>,
}

/// With fewer kernels for each sample, the check costs what sharing saves.
const KERNELS_PER_SAMPLE: usize = 3;
/// Kernels with the very same templates get an optimiser to themselves from this many on. The rest share one.
const OWN_FAMILY: usize = 6;

/// Kernels that are in no family are optimised alone.
pub(super) fn families(kernels: &[Templates]) -> Vec<Family> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, templates) in kernels.iter().enumerate() {
        alike.entry(templates).or_default().push(index);
    }
    let (mut sets, few): (Vec<_>, Vec<_>) =
        alike.into_values().partition(|members| members.len() >= OWN_FAMILY);
    sets.push(few.concat());
    let family = |mut members: Vec<usize>| {
        members.sort_unstable();
        let samples = cover(&members, kernels);
        (members.len() >= KERNELS_PER_SAMPLE * samples.len().max(1)).then_some(Family { members, samples })
    };
    sets.into_iter().filter_map(family).collect()
}

/// A greedy cover. Pairs matter: in a mixed module, pooling changes for fp16 with indices, and for neither alone.
fn cover(members: &[usize], kernels: &[Templates]) -> Vec<usize> {
    let users = |template: &&str| -> BTreeSet<usize> {
        members.iter().copied().filter(|&member| kernels[member].contains(template)).collect()
    };
    let templates: Templates = members.iter().flat_map(|&member| &kernels[member]).copied().collect();
    let features: BTreeSet<_> =
        templates.iter().map(users).chain([members.iter().copied().collect()]).collect();
    let pairs = features.iter().flat_map(|a| features.range(a.clone()..).map(move |b| a & b));
    let mut missing: BTreeSet<_> = pairs.filter(|both| !both.is_empty()).collect();
    let mut samples = Vec::new();
    while !missing.is_empty() {
        // Among equals the last, which the optimiser meets after all the others have had their effect.
        samples.extend(
            members.iter().max_by_key(|member| missing.iter().filter(|both| both.contains(member)).count()),
        );
        missing.retain(|both| !samples.iter().any(|sample| both.contains(sample)));
    }
    samples
}

/// The start of a mangled name, up to its first template argument or its parameters.
pub(super) fn template_of(symbol: &str) -> &str {
    let Some(mut rest) =
        symbol.strip_prefix("_Z").map(|rest| rest.trim_start_matches(['Z', 'N', 'K', 'L', 'O', 'R']))
    else {
        return symbol;
    };
    loop {
        let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        match rest[..rest.len() - name.len()].parse().ok().and_then(|length: usize| name.get(length..)) {
            Some(after) => rest = after,
            None => return &symbol[..symbol.len() - rest.len()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_named_without_its_arguments() {
        assert_eq!(template_of("_ZNK7ck_tile8ReduceOp3MaxclIfvEET_RKS3_S3_"), "_ZNK7ck_tile8ReduceOp3Max");
        assert_eq!(template_of("_Z5scaleILi3EEvPf"), "_Z5scale");
        assert_eq!(template_of("__ockl_get_group_id"), "__ockl_get_group_id");
    }

    #[test]
    fn every_pair_of_templates_is_in_a_sample() {
        let kernels = |counts: &[(usize, &[&'static str])]| -> Vec<Templates> {
            counts
                .iter()
                .flat_map(|(count, templates)| vec![templates.iter().copied().collect(); *count])
                .collect()
        };
        let found = families(&kernels(&[(6, &["a"]), (3, &["a", "b"]), (2, &["a", "c"]), (1, &["b"])]));
        let found: Vec<_> = found.into_iter().map(|family| (family.members, family.samples)).collect();
        assert_eq!(found, [(vec![0, 1, 2, 3, 4, 5], vec![5]), (vec![6, 7, 8, 9, 10, 11], vec![8, 10])]);
        assert!(families(&kernels(&[(2, &["a"]), (2, &["b"])])).is_empty());
        let grid = kernels(&[(3, &["a", "x"]), (3, &["a", "y"]), (3, &["b", "x"]), (3, &["b", "y"])]);
        assert_eq!(families(&grid)[0].samples, [11, 2, 8, 5]);
    }
}
