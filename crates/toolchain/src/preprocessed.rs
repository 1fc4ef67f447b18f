//! Tells whether two runs of the preprocessor give the compiler the same program.

use std::collections::{HashMap, HashSet};

use engine::Digest;

/// `text` is the output of `-E -dD`. Definitions count only where a pragma can reach them: the preprocessor prints
/// `#pragma unroll N` as it stands, and the compiler expands it later.
pub(crate) fn fingerprint(text: &[u8]) -> Digest {
    let lines = || text.split(|&byte| byte == b'\n');
    let mut definitions = HashMap::<_, Vec<_>>::new();
    let mut pending = Vec::new();
    for line in lines() {
        if let Some(name) = macro_name(line) {
            definitions.entry(name).or_default().push(line);
        } else if line.trim_ascii_start().starts_with(b"#pragma") {
            pending.push(line);
        }
    }
    let mut reached = HashSet::new();
    while let Some(line) = pending.pop() {
        pending.extend(
            identifiers(line)
                .filter(|word| reached.insert(*word))
                .filter_map(|word| definitions.get(word))
                .flatten(),
        );
    }
    // Each line with its place, which `__builtin_LINE` and debug information can see.
    let (mut kept, mut file, mut number): (Vec<u8>, &[u8], u64) = (Vec::new(), b"", 0);
    for line in lines() {
        number = number.wrapping_add(1);
        if let Some(marker) = marker(line) {
            (number, file) = (marker.0.wrapping_sub(1), marker.1);
        } else if macro_name(line).map_or(!line.trim_ascii().is_empty(), |name| reached.contains(name)) {
            // A define on the command line moves with the number of the others.
            let number = if file.starts_with(b"<") { 0 } else { number };
            kept.extend([file, &number.to_le_bytes(), line, b"\n"].concat());
        }
    }
    Digest::of(kept)
}

/// Every run of letters, digits and underscores, in comments and strings too.
pub(crate) fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
    text.split(move |&byte| !is_in_word(byte)).filter(|word| !word.is_empty())
}

fn macro_name(line: &[u8]) -> Option<&[u8]> {
    identifiers(line.strip_prefix(b"#define ").or(line.strip_prefix(b"#undef "))?).next()
}

/// The number and the file of a line marker, `# 12 "file" 2`.
fn marker(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut parts = line.strip_prefix(b"# ")?.split(|&byte| byte == b'"');
    Some((std::str::from_utf8(parts.next()?).ok()?.trim().parse().ok()?, parts.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_definitions_that_a_pragma_reaches_count() {
        let text = |unused: &str, factor: &str| {
            let defines =
                format!("# 1 \"<command line>\" 1\n{unused}#define BASE {factor}\n# 7 \"<built-in>\" 2\n");
            fingerprint(
                format!("{defines}# 1 \"a.cpp\" 2\n#define N (BASE * 2)\n#pragma unroll N\nfor (;;);\n")
                    .as_bytes(),
            )
        };
        assert_eq!(text("", "2"), text("#define UNUSED 1\n", "2"));
        assert_ne!(text("", "2"), text("", "4"));
    }
}
