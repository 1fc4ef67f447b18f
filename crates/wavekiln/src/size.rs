//! Sizes in bytes, as people type and read them. Units are powers of 1024.

const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];

pub fn parse(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let (number, unit) = upper.split_at(upper.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(upper.len()));
    let unit = unit.trim_end_matches('B').trim_end_matches('I');
    let power = UNITS.iter().position(|name| name.trim_end_matches('B') == unit);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(format!("`{text}` is not a size; write one such as `512M` or `16G`")),
    }
}

pub fn show(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let value = bytes as f64 / 1024f64.powi(power as i32);
    format!("{value:.*} {}", usize::from(power > 0 && value < 10.0), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_any_usual_spelling() {
        for text in ["1.5G", "1536m", "1.5 GiB", "1536MB", "1610612736"] {
            assert_eq!(parse(text), Ok(3 << 29), "{text}");
        }
        assert!(["", "G", "-1G", "1X", "1,5G"].into_iter().all(|text| parse(text).is_err()));
        assert_eq!([show(0), show(3 << 29), show(200 << 20)], ["0 B", "1.5 GB", "200 MB"]);
    }
}
