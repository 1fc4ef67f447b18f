//! Walking and merging a catalog's tree.
//!
//! An inner node has `rows` of a predicate and a `library`, or a `map` from a property's values to nodes. A leaf is a
//! placeholder, a matching table, or decision trees.

use std::cmp::{Ordering, Reverse};

use anyhow::{Context, Result, bail, ensure};
use rmpv::Value;

use crate::value::{field, field_mut, list_mut, take, text_field};

pub(super) fn kind(node: &Value) -> &str {
    text_field(node, "type").unwrap_or("untyped")
}

fn required<'a>(node: &'a mut Value, name: &str) -> Result<&'a mut Value> {
    field_mut(node, name).with_context(|| format!("a node has no `{name}`"))
}

fn branches(node: &mut Value) -> Result<&mut Vec<(Value, Value)>> {
    let Value::Map(branches) = required(node, "map")? else { bail!("a node's `map` is not a map") };
    Ok(branches)
}

pub(super) fn for_each_leaf(node: &mut Value, visit: &mut dyn FnMut(&mut Value) -> Result<()>) -> Result<()> {
    match kind(node) {
        "Hardware" | "Problem" => list_mut(node, "rows")?
            .iter_mut()
            .try_for_each(|row| for_each_leaf(required(row, "library")?, visit)),
        "ProblemMap" => branches(node)?.iter_mut().try_for_each(|(_, branch)| for_each_leaf(branch, visit)),
        _ => visit(node),
    }
}

/// Visits every reference to a solution.
pub(super) fn for_each_index(
    tree: &mut Value,
    visit: &mut dyn FnMut(&mut Value) -> Result<()>,
) -> Result<()> {
    for_each_leaf(tree, &mut |leaf| match kind(leaf) {
        "Placeholder" => Ok(()),
        "Single" => visit(required(leaf, "index")?),
        "Matching" => list_mut(leaf, "table")?.iter_mut().try_for_each(|row| visit(required(row, "index")?)),
        "DecisionTree" => {
            for tree in list_mut(leaf, "trees")? {
                visit(required(required(tree, "value")?, "index")?)?;
            }
            let default = field_mut(leaf, "nullValue").and_then(|node| field_mut(node, "index"));
            default.filter(|index| index.as_i64() != Some(-1)).map_or(Ok(()), &mut *visit)
        }
        other => bail!("libraries of type `{other}` are not supported"),
    })
}

pub(super) fn merge(node: &mut Value, mut other: Value) -> Result<()> {
    ensure!(
        kind(node) == kind(&other),
        "a `{}` and a `{}` library serve the same problems",
        kind(node),
        kind(&other)
    );
    match kind(&other) {
        "Hardware" | "Problem" => {
            merge_rows(list_mut(node, "rows")?, std::mem::take(list_mut(&mut other, "rows")?))?
        }
        "ProblemMap" => {
            let known = branches(node)?;
            for (key, branch) in branches(&mut other)?.drain(..) {
                match known.iter_mut().find(|(known, _)| *known == key) {
                    Some((_, known)) => merge(known, branch)?,
                    None => known.push((key, branch)),
                }
            }
        }
        "Matching" => {
            for name in ["properties", "distance"] {
                ensure!(
                    field(node, name) == field(&other, name),
                    "two tables for the same problems differ in `{name}`"
                );
            }
            let table = list_mut(node, "table")?;
            table.append(list_mut(&mut other, "table")?);
            sort_table(table);
        }
        "Placeholder" => {}
        other => bail!("two `{other}` libraries serve the same problems, and only tables can be joined"),
    }
    Ok(())
}

pub(super) fn sort_table(table: &mut [Value]) {
    fn key(row: &Value) -> impl Iterator<Item = Option<i64>> {
        field(row, "key").and_then(Value::as_array).into_iter().flatten().map(Value::as_i64)
    }
    table.sort_by(|a, b| key(a).cmp(key(b)));
}

fn merge_rows(rows: &mut Vec<Value>, others: Vec<Value>) -> Result<()> {
    for mut row in others {
        match rows.iter_mut().find(|known| field(known, "predicate") == field(&row, "predicate")) {
            Some(known) => merge(required(known, "library")?, take(required(&mut row, "library")?))?,
            None => rows.push(row),
        }
    }
    // Some predicates are not comparable and must keep their order, which the standard sorts do not promise.
    for end in 1..rows.len() {
        let place =
            rows[..end].iter().rposition(|row| !precedes(&rows[end], row)).map_or(0, |place| place + 1);
        rows[place..=end].rotate_right(1);
    }
    Ok(())
}

/// Whether the first row must be tried before the second.
pub(super) fn precedes(first: &Value, second: &Value) -> bool {
    let predicates = field(first, "predicate").zip(field(second, "predicate"));
    predicates.and_then(|(first, second)| order(first, second)) == Some(Ordering::Less)
}

/// The always-true predicate comes last. Among GPUs, APUs come first, then those with more compute units.
fn order(a: &Value, b: &Value) -> Option<Ordering> {
    fn rank(predicate: &Value) -> (bool, &str, Option<i64>) {
        (kind(predicate) == "TruePred", kind(predicate), field(predicate, "index").and_then(Value::as_i64))
    }
    match (rank(a).cmp(&rank(b)), field(a, "value").zip(field(b, "value"))) {
        (Ordering::Equal, Some((a_value, b_value))) if kind(a) == "AMDGPU" => {
            Some(gpu_rank(a_value).cmp(&gpu_rank(b_value)))
        }
        (Ordering::Equal, Some((a, b))) => value_order(a, b),
        (ordering, _) => Some(ordering),
    }
}

fn gpu_rank(condition: &Value) -> (Reverse<Option<i64>>, Reverse<Option<i64>>, Option<&str>) {
    let all = field(condition, "value")
        .and_then(Value::as_array)
        .map_or(std::slice::from_ref(condition), Vec::as_slice);
    let value = |name| all.iter().find(|part| kind(part) == name).and_then(|part| field(part, "value"));
    let number =
        |name| Reverse(value(name).and_then(|value| value.as_i64().or(value.as_bool().map(i64::from))));
    (number("IsAPU"), number("CUCount"), value("Processor").and_then(Value::as_str))
}

fn value_order(a: &Value, b: &Value) -> Option<Ordering> {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => match a.iter().zip(b).find(|(a, b)| a != b) {
            Some((a, b)) => value_order(a, b),
            None => Some(a.len().cmp(&b.len())),
        },
        (Value::Map(_), _) if field(a, "type").is_some() => order(a, b),
        // A range precedes another only if all its bounds are among the other's.
        (Value::Map(a), Value::Map(b)) => {
            let within = |a: &[(Value, Value)], b: &[(Value, Value)]| {
                a.iter().all(|(_, a)| b.iter().any(|(_, b)| a == b))
            };
            (within(a, b) != within(b, a)).then(|| within(b, a).cmp(&within(a, b)))
        }
        (Value::String(a), Value::String(b)) => Some(a.as_bytes().cmp(b.as_bytes())),
        _ => number(a)?.partial_cmp(&number(b)?),
    }
}
