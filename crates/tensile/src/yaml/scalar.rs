//! The types that YAML 1.1 gives to scalars without quotes. `1e3` is a string, `010` is 8 and `no` is false.

use rmpv::Value;

/// `None` for a string.
pub(super) fn typed(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Nil),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        ".nan" | ".NaN" | ".NAN" => Some(f64::NAN.into()),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => number(text),
        _ => None,
    }
}

fn number(text: &str) -> Option<Value> {
    let (sign, magnitude) = match text.as_bytes()[0] {
        b'-' => (-1, &text[1..]),
        b'+' => (1, &text[1..]),
        _ => (1, text),
    };
    if matches!(magnitude, ".inf" | ".Inf" | ".INF") {
        return Some((f64::from(sign) * f64::INFINITY).into());
    }
    let first = magnitude.bytes().next()?;
    if !(first.is_ascii_digit() || (first == b'.' && magnitude == text && !text.starts_with("._"))) {
        return None;
    }
    let digits = if magnitude.contains('_') { &magnitude.replace('_', "") } else { magnitude };
    if digits.contains('.') {
        return float(digits).map(|value| (f64::from(sign) * value).into());
    }
    let value = i128::from(sign) * i128::from(integer(digits)?);
    i64::try_from(value).map(Value::from).or_else(|_| u64::try_from(value).map(Value::from)).ok()
}

fn integer(digits: &str) -> Option<u64> {
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x', ..] => (&digits[2..], 16),
        [b'0', b'b', ..] => (&digits[2..], 2),
        [b'0', _, ..] => (digits, 8),
        _ if digits.contains(':') => return base_sixty(digits),
        _ => (digits, 10),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

fn base_sixty(digits: &str) -> Option<u64> {
    let (first, rest) = digits.split_once(':')?;
    rest.split(':').try_fold(first.parse().ok()?, |total: u64, part| {
        let plain = part.len() <= 2 && !part.starts_with('+');
        total.checked_mul(60)?.checked_add(part.parse().ok().filter(|&part| plain && part < 60)?)
    })
}

/// The exponent needs its sign.
fn float(digits: &str) -> Option<f64> {
    let signed = digits.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['+', '-']));
    digits.parse().ok().filter(|_| signed)
}
