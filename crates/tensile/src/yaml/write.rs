use std::fmt::Write;

use rmpv::Value;

use super::scalar;

/// Appends `value` in flow style, with a line for each item of a list of maps.
pub(crate) fn flow(value: &Value, text: &mut String) {
    match value {
        Value::Nil => text.push_str("null"),
        Value::F32(_) | Value::F64(_) => float(value.as_f64().unwrap_or_default(), text),
        Value::String(string) => string_scalar(&String::from_utf8_lossy(string.as_bytes()), text),
        Value::Array(items) => {
            text.push('[');
            for (place, item) in items.iter().enumerate() {
                text.push_str(if place == 0 {
                    ""
                } else if item.is_map() {
                    ",\n    "
                } else {
                    ", "
                });
                flow(item, text);
            }
            text.push(']');
        }
        Value::Map(fields) => {
            text.push('{');
            for (place, (key, item)) in fields.iter().enumerate() {
                text.push_str(if place == 0 { "" } else { ", " });
                flow(key, text);
                text.push_str(": ");
                flow(item, text);
            }
            text.push('}');
        }
        other => drop(write!(text, "{other}")),
    }
}

fn float(value: f64, text: &mut String) {
    let digits = format!("{value:?}");
    let _ = match (digits.as_str(), digits.split_once('e')) {
        ("NaN", _) => write!(text, ".nan"),
        ("inf" | "-inf", _) => write!(text, "{}", digits.replace("inf", ".inf")),
        // Without a point and the exponent's sign, it would be read as a string.
        (_, Some((mantissa, exponent))) => {
            let point = if mantissa.contains('.') { "" } else { ".0" };
            write!(text, "{mantissa}{point}e{}{exponent}", if exponent.starts_with('-') { "" } else { "+" })
        }
        _ => write!(text, "{digits}"),
    };
}

fn string_scalar(string: &str, text: &mut String) {
    let is_word = string.starts_with(|first: char| first.is_ascii_alphabetic())
        && string.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && scalar::typed(string).is_none() {
        return text.push_str(string);
    }
    text.push('"');
    for character in string.chars() {
        let _ = match character {
            '"' | '\\' => write!(text, "\\{character}"),
            ' '..='~' => write!(text, "{character}"),
            _ => write!(text, "\\U{:08x}", u32::from(character)),
        };
    }
    text.push('"');
}
