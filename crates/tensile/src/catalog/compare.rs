//! Compares the catalogs of two libraries by meaning.
//!
//! Tensile reads logic files in the order of the directory, which decides the indices, the order of equal keys in a
//! table, and the order of rows that it cannot rank. None of these counts as a difference.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use engine::Digest;
use rmpv::Value;

use super::read::{Contents, Library};
use super::tree;
use crate::value::{self, field, field_mut, text_field};

/// Describes each catalog that differs, and each file that only one library has. Folders without catalogs are equal.
pub fn compare(first: &Path, second: &Path) -> Result<Vec<String>> {
    let (a, b) = (Library::open(first)?, Library::open(second)?);
    let catalogs = BTreeSet::from_iter(a.catalogs().chain(b.catalogs()));
    let mut differences = Vec::new();
    for name in a.files.symmetric_difference(&b.files).filter(|_| !catalogs.is_empty()) {
        let folder = if a.files.contains(name) { &a.folder } else { &b.folder };
        differences.push(format!("`{name}` is only in `{}`", folder.display()));
    }
    for name in catalogs.into_iter().filter(|&name| a.files.contains(name) && b.files.contains(name)) {
        let meaning = |library: &Library| {
            meaning(library.read(name)?).with_context(|| format!("cannot follow `{name}`"))
        };
        if let Some(place) = first_difference(&meaning(&a)?, &meaning(&b)?) {
            differences.push(format!("`{name}` differs at {}", place.trim_start_matches('.')));
        }
    }
    Ok(differences)
}

fn meaning(Contents { mut solutions, mut tree, version }: Contents) -> Result<Value> {
    for record in solutions.values_mut() {
        field_mut(record, "index").map(value::take);
        normalise(record);
    }
    tree::for_each_index(&mut tree, &mut |index| {
        let record = index.as_i64().and_then(|index| solutions.get(&index));
        *index = record.map_or(Value::Nil, |record| Digest::of(value::encode(record)).hex().into());
        Ok(())
    })?;
    normalise(&mut tree);
    let mut solutions = Vec::from_iter(solutions.into_values());
    solutions
        .sort_by_cached_key(|record| (text_field(record, "name").map(str::to_owned), value::encode(record)));
    Ok(value::map([
        ("solutions", solutions.into()),
        ("library", tree),
        ("version", version.unwrap_or(Value::Nil)),
    ]))
}

fn normalise(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Map(fields) => {
            fields.sort_by_cached_key(|(key, _)| value::encode(key));
            for (key, item) in fields {
                normalise(item);
                match (key.as_str(), item) {
                    (Some("table"), Value::Array(table)) => {
                        order_runs(table, |a, b| field(a, "key") == field(b, "key"))
                    }
                    (Some("rows"), Value::Array(rows)) => {
                        rows.sort_by_cached_key(types);
                        order_runs(rows, |a, b| !tree::precedes(a, b) && !tree::precedes(b, a))
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// No problem matches two rows that ask for different types, so the order of such rows has no meaning.
fn types(row: &Value) -> Option<Vec<u8>> {
    let conditions = field(field(row, "predicate")?, "value")?.as_array()?;
    conditions.iter().find(|condition| tree::kind(condition) == "TypesEqual").map(value::encode)
}

fn order_runs(items: &mut [Value], tied: impl Fn(&Value, &Value) -> bool) {
    items.chunk_by_mut(tied).for_each(|run| run.sort_by_cached_key(value::encode));
}

fn first_difference(a: &Value, b: &Value) -> Option<String> {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => a
            .iter()
            .zip(b)
            .enumerate()
            .find_map(|(place, (a, b))| Some(format!("[{place}]{}", first_difference(a, b)?))),
        (Value::Array(a), Value::Array(b)) => Some(format!(": {} items against {}", a.len(), b.len())),
        (Value::Map(a), Value::Map(b)) if a.iter().map(|(key, _)| key).eq(b.iter().map(|(key, _)| key)) => {
            a.iter().zip(b).find_map(|((key, a), (_, b))| {
                let rest = first_difference(a, b)?;
                Some(format!(".{}{rest}", key.as_str().map_or(key.to_string(), str::to_owned)))
            })
        }
        (Value::Map(_), Value::Map(_)) => Some(": the fields are not the same".to_owned()),
        _ => (value::encode(a) != value::encode(b)).then(|| format!(": {a} against {b}")),
    }
}
