//! Logic files and catalogs are handled as plain MessagePack values, because their fields belong to Tensile's version.

use anyhow::{Context, Result};
use rmpv::Value;

/// The decoder counts two steps for each level of nesting.
const MAX_DEPTH: usize = 256;

pub(crate) fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    map.as_map()?.iter().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value)
}

pub(crate) fn field_mut<'a>(map: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let Value::Map(fields) = map else { return None };
    fields.iter_mut().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value)
}

pub(crate) fn text_field<'a>(map: &'a Value, name: &str) -> Option<&'a str> {
    field(map, name)?.as_str()
}

pub(crate) fn list_mut<'a>(map: &'a mut Value, name: &str) -> Result<&'a mut Vec<Value>> {
    match field_mut(map, name) {
        Some(Value::Array(items)) => Some(items),
        _ => None,
    }
    .with_context(|| format!("`{name}` is missing or is not a list"))
}

pub(crate) fn take(value: &mut Value) -> Value {
    std::mem::replace(value, Value::Nil)
}

pub(crate) fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

pub(crate) fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

pub(crate) fn append(value: &Value, bytes: &mut Vec<u8>) {
    rmpv::encode::write_value(bytes, value).expect("writing to a vector cannot fail");
}

/// Reads one value and moves past it.
pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Value> {
    rmpv::decode::read_value_with_max_depth(bytes, MAX_DEPTH).context("it is not valid MessagePack")
}
