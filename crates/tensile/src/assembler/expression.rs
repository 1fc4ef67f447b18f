//! Integer expressions, with the precedence of LLVM's assembler: `&`, `|` and `^` bind tighter than `+`.

use super::statements::split_word;

const MAX_DEPTH: u32 = 64;

/// Evaluates the expression at the start of `text`, and moves past it.
pub(super) fn evaluate(text: &mut &str, symbol: &impl Fn(&str) -> Option<i64>) -> Option<i64> {
    binary(text, symbol, 0, MAX_DEPTH)
}

/// Evaluates all of `text`.
pub(super) fn evaluate_all(mut text: &str, symbol: &impl Fn(&str) -> Option<i64>) -> Option<i64> {
    evaluate(&mut text, symbol).filter(|_| text.is_empty())
}

fn binary(text: &mut &str, symbol: &impl Fn(&str) -> Option<i64>, above: u8, depth: u32) -> Option<i64> {
    let mut left = operand(text, symbol, depth)?;
    loop {
        *text = text.trim_ascii_start();
        let (operator, length, precedence) = match text.as_bytes() {
            [operator @ (b'+' | b'-'), ..] => (*operator, 1, 1),
            [operator @ (b'&' | b'|' | b'^'), ..] => (*operator, 1, 2),
            [operator @ (b'*' | b'/' | b'%'), ..] => (*operator, 1, 3),
            [b'<', b'<', ..] => (b'<', 2, 3),
            [b'>', b'>', ..] => (b'>', 2, 3),
            _ => return Some(left),
        };
        if precedence <= above {
            return Some(left);
        }
        *text = &text[length..];
        let right = binary(text, symbol, precedence, depth)?;
        left = match operator {
            b'+' => left.wrapping_add(right),
            b'-' => left.wrapping_sub(right),
            b'&' => left & right,
            b'|' => left | right,
            b'^' => left ^ right,
            b'*' => left.wrapping_mul(right),
            b'/' => left.checked_div(right)?,
            b'%' => left.checked_rem(right)?,
            b'<' => left.checked_shl(right.try_into().ok()?)?,
            _ => (left as u64).checked_shr(right.try_into().ok()?)? as i64,
        };
    }
}

fn operand(text: &mut &str, symbol: &impl Fn(&str) -> Option<i64>, depth: u32) -> Option<i64> {
    let depth = depth.checked_sub(1)?;
    *text = text.trim_ascii_start();
    let (word, rest) = split_word(text);
    if let Some(first) = word.bytes().next() {
        *text = rest;
        return if first.is_ascii_digit() { number(word) } else { symbol(word) };
    }
    let (sign, rest) = text.split_at_checked(1)?;
    *text = rest;
    match sign {
        "(" => {
            let value = binary(text, symbol, 0, depth)?;
            *text = text.strip_prefix(')')?;
            Some(value)
        }
        "+" => operand(text, symbol, depth),
        "-" => operand(text, symbol, depth).map(i64::wrapping_neg),
        "~" => operand(text, symbol, depth).map(|value| !value),
        _ => None,
    }
}

fn number(word: &str) -> Option<i64> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', _, ..] => (word, 8),
        _ => (word, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(|value| value as i64)
}
