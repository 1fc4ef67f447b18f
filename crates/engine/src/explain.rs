//! Says why a step has to run, by comparing it with the last run under the same label.

use crate::{
    Key,
    observe::{Observations, Observer, Seen},
};

pub(crate) fn explain(before: &Key, now: &Key, observed: &[Observations], observer: Observer) -> String {
    let mut reasons = key_changes(before, now);
    for (path, before, now) in observed.iter().flat_map(|observations| observer.changes(observations)) {
        let reason = match (before, now) {
            (Seen::Absent, _) => format!("`{path}` appeared"),
            (_, Some(Seen::Absent) | None) => format!("`{path}` is gone"),
            _ => format!("`{path}` changed"),
        };
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    const SHOWN: usize = 4;
    match reasons.len() {
        0 if before.facts == now.facts => "its result is not in the cache".to_owned(),
        0 => "the order of its arguments changed".to_owned(),
        1..=SHOWN => reasons.join("; "),
        count => format!("{}; and {} more", reasons[..SHOWN].join("; "), count - SHOWN),
    }
}

fn key_changes(before: &Key, now: &Key) -> Vec<String> {
    let is_single = |key: &Key, name: &str| key.facts.iter().filter(|(other, _)| other == name).count() == 1;
    let mut reasons = Vec::new();
    for (key, other, verb) in [(now, before, "was added"), (before, now, "was removed")] {
        for (name, value) in key.facts.iter().filter(|fact| !other.facts.contains(fact)) {
            let reason = if is_single(key, name) && is_single(other, name) {
                format!("{name} changed")
            } else if value.parse::<crate::Digest>().is_ok() {
                format!("{name} {verb}")
            } else {
                format!("{name} `{value}` {verb}")
            };
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
    }
    reasons
}
