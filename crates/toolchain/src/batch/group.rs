//! Decides which units share a batch.
//!
//! Units can share one when they have the same flags and the same headers. Such a group is then split like a binary
//! trie over the hashes of its units' affinities, until each part is light enough. Similar units stay together for as
//! long as possible, and a new unit can only join a part or split that one: no other batch changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use engine::{Digest, Task};

use super::{
    Batch, alone_note,
    member::{BATCH_WEIGHT, Families, Header, Member, Parts},
};
use crate::{CodeChanges, Flags, Result, Source, Unit, pipeline::Setup};

#[derive(Clone, Debug, Default)]
pub struct Batching {
    /// The most units in a batch. By default it depends on how heavy they look.
    pub size: Option<usize>,
    /// Never share the optimiser between units.
    pub exact: bool,
    pub changes: CodeChanges,
}

/// The same shard of this many families makes a batch by itself. Different shards have different tiles, and adding
/// them would cost far more memory than it saves time.
const SIBLING_SHARDS: usize = 4;

/// `driver` is the start of a compiler command. Returns the batches, and what the user should be told once.
pub fn plan(
    task: &Task,
    driver: &[String],
    units: Vec<Unit>,
    batching: &Batching,
) -> Result<(Vec<Batch>, Vec<String>)> {
    let mut distinct: Vec<Arc<Flags>> = Vec::new();
    let mut places = HashMap::new();
    let mut place = |flags: &Arc<Flags>| {
        *places.entry(Arc::as_ptr(flags)).or_insert_with(|| {
            distinct.push(flags.clone());
            distinct.len() - 1
        })
    };
    let units: Vec<_> = units.into_iter().map(|unit| (place(&unit.flags), unit)).collect();
    let setups = task.map(&distinct, |flags| Setup::new(task, driver, flags, batching.changes).map(Arc::new));
    let setups = setups.into_iter().collect::<Result<Vec<_>>>()?;

    let mut batches = Vec::new();
    let mut add = |flags: usize, members| {
        batches.push(Batch { setup: setups[flags].clone(), members, exact: batching.exact })
    };
    let explain = |unit: &Unit, reason: &str| {
        let (subject, note) = alone_note(unit, reason);
        task.engine().explain(&subject, &note);
    };
    let (mut groups, mut families) = (BTreeMap::<_, Vec<Member>>::new(), Families::new());
    for (flags, unit) in units {
        let parts = match &setups[flags].obstacle {
            Some(obstacle) => Err(obstacle.clone()),
            None => Parts::of(&unit, &setups[flags], task, &mut families)?,
        };
        match parts {
            Ok(parts) => {
                let imports: BTreeSet<_> =
                    parts.segments().flat_map(|segment| segment.shape.imports.clone()).collect();
                let roles = Vec::from_iter(parts.headers.iter().map(Header::role));
                groups
                    .entry((flags, parts.own.shape.switches.clone(), roles, imports))
                    .or_default()
                    .push(Member { unit, parts: Some(parts) });
            }
            Err(reason) => {
                explain(&unit, &reason);
                add(flags, vec![Member { unit, parts: None }]);
            }
        }
    }
    for ((flags, ..), group) in groups {
        if let [only] = &group[..] {
            explain(&only.unit, "no other source has the same flags, macros, headers and `using` directives");
        }
        for part in split(group, batching.size) {
            let clashes = clashes(&part);
            let mut kept = Vec::new();
            for (member, clash) in part.into_iter().zip(clashes) {
                match clash {
                    Some(name) => {
                        explain(
                            &member.unit,
                            &format!("it mentions `{name}`, which another source declares"),
                        );
                        add(flags, vec![member]);
                    }
                    None => kept.push(member),
                }
            }
            if !kept.is_empty() {
                order(&mut kept);
                add(flags, kept);
            }
        }
    }
    let notes: BTreeSet<_> = setups.iter().flat_map(|setup| setup.notes.clone()).collect();
    Ok((batches, notes.into_iter().collect()))
}

fn split(group: Vec<Member>, size: Option<usize>) -> Vec<Vec<Member>> {
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for member in group {
        by_shard.entry(member.shard().map(String::from)).or_default().push(member);
    }
    let (mut sets, mut rest) = (Vec::new(), Vec::new());
    for (shard, members) in by_shard {
        if shard.is_some() && size.is_none() && members.len() >= SIBLING_SHARDS {
            sets.push(members)
        } else {
            rest.extend(members)
        }
    }
    let fits = |members: &[(Vec<u8>, Member)]| match size {
        Some(size) => members.len() <= size,
        None => {
            members.iter().map(|(_, member)| member.weight()).sum::<u64>() <= BATCH_WEIGHT
                && members.len() as u64 <= BATCH_WEIGHT
        }
    };
    let keyed = |members: Vec<Member>| {
        members.into_iter().map(|member| (trie_key(&affinity(&member)), member)).collect()
    };
    sets.into_iter().chain([rest]).flat_map(|members| split_by_bits(keyed(members), &fits)).collect()
}

fn trie_key(affinity: &[String]) -> Vec<u8> {
    affinity.iter().flat_map(|part| Digest::of(part).hash[..8].to_vec()).collect()
}

fn split_by_bits<T>(mut items: Vec<(Vec<u8>, T)>, fits: &impl Fn(&[(Vec<u8>, T)]) -> bool) -> Vec<Vec<T>> {
    items.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut pending, mut parts) = (vec![items], Vec::new());
    while let Some(mut items) = pending.pop() {
        if items.len() > 1 && !fits(&items) {
            // The keys are sorted, so the first bit on which any differ is the first on which the outermost two do.
            let (first, last) = (&items[0].0, &items[items.len() - 1].0);
            let byte = first.iter().zip(last).position(|(a, b)| a != b);
            let at = byte.map_or(1, |byte| {
                let bit = 0x80 >> (first[byte] ^ last[byte]).leading_zeros();
                items.partition_point(|(key, _)| key.get(byte).is_none_or(|value| value & bit == 0))
            });
            let second = items.split_off(at);
            pending.extend([second, items]);
        } else if !items.is_empty() {
            parts.push(items.into_iter().map(|(_, item)| item).collect());
        }
    }
    parts
}

/// Generators name a file by its parameters, the most important first.
fn affinity(member: &Member) -> Vec<String> {
    let unit = &member.unit;
    let derived = match &unit.source {
        Source::File(path) if unit.affinity.is_empty() => {
            path.file_stem().unwrap_or_default().to_string_lossy()
        }
        _ => "".into(),
    };
    let words = member.shard().into_iter().chain(derived.split(['_', '-'])).map(String::from);
    unit.affinity.iter().cloned().chain(words).chain([unit.name.clone()]).collect()
}

/// For each member, a function of another member that it mentions, and would not see or see differently alone.
fn clashes(members: &[Member]) -> Vec<Option<String>> {
    let mut declarers = BTreeMap::<&str, BTreeSet<&str>>::new();
    for segment in members.iter().flat_map(|member| &member.parts).flat_map(Parts::segments) {
        for name in segment.shape.functions.iter().chain(segment.shape.specialised.keys()) {
            declarers.entry(name).or_default().insert(&segment.path);
        }
    }
    let clash = |parts: &Parts| {
        let is_foreign = |path: &&str| parts.segments().all(|segment| segment.path != *path);
        let mut mentions = parts.segments().flat_map(|segment| {
            // Each specialisation names its template once, and is no overload.
            segment
                .shape
                .words
                .iter()
                .filter(|(word, count)| segment.shape.specialised.get(*word) != Some(*count))
        });
        mentions
            .find(|(word, _)| declarers.get(word.as_str()).is_some_and(|paths| paths.iter().any(is_foreign)))
            .map(|(word, _)| word.clone())
    };
    members.iter().map(|member| member.parts.as_ref().and_then(clash)).collect()
}

/// By name, with callers last: a function counts as that of the unit which first names it.
fn order(members: &mut [Member]) {
    let calls_others =
        |member: &Member| member.parts.as_ref().is_some_and(|parts| parts.own.shape.calls_others);
    members.sort_by(|a, b| (calls_others(a), &a.unit.name).cmp(&(calls_others(b), &b.unit.name)));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parts(points: &BTreeSet<(u8, u8)>) -> BTreeSet<Vec<(u8, u8)>> {
        let keyed = points.iter().map(|&(a, b)| (trie_key(&[a.to_string(), b.to_string()]), (a, b)));
        split_by_bits(keyed.collect(), &|items| items.len() <= 6).into_iter().collect()
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 200, ..crate::seeded() })]
        #[test]
        fn a_new_unit_changes_only_its_own_batch(points in prop::collection::btree_set((0..6u8, 0..9u8), 1..40), new in (0..7u8, 0..9u8)) {
            let (before, after) = (parts(&points), parts(&points.iter().copied().chain([new]).collect()));
            prop_assert!(before.difference(&after).count() <= 1);
            prop_assert!(after.iter().all(|part| part.len() <= 6));
            prop_assert_eq!(before.iter().flatten().copied().collect::<BTreeSet<_>>(), points);
        }
    }
}
