//! The names that keep merged tails apart. Each says whose it is and how long the real name is, so it can be undone.

use std::borrow::Cow;

pub const MARK: &str = "_wavekiln_of_";

pub fn renamed(name: &[u8], member: usize) -> Vec<u8> {
    [name, format!("{MARK}{member}x{}_", name.len()).as_bytes()].concat()
}

/// What follows a [`MARK`]: the member, the length of the real name, and the remaining text.
fn parse(after: &str) -> Option<(usize, usize, &str)> {
    let (numbers, rest) = after.split_once('_')?;
    let (member, length) = numbers.split_once('x')?;
    Some((member.parse().ok()?, length.parse().ok()?, rest))
}

/// The member whose renamed name is in `symbol`.
pub(super) fn owner(symbol: &str) -> Option<usize> {
    Some(parse(&symbol[memchr::memmem::find(symbol.as_bytes(), MARK.as_bytes())? + MARK.len()..])?.0)
}

/// `text` with the real names. In a mangled symbol, each name follows its length.
pub fn restored(text: &str) -> Cow<'_, str> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some(at) = memchr::memmem::find(rest.as_bytes(), MARK.as_bytes())
        && let Some((_, length, after)) = parse(&rest[at + MARK.len()..])
        && let Some((before, name)) =
            at.checked_sub(length).and_then(|start| rest[..at].split_at_checked(start))
    {
        let renamed_length = rest.len() - after.len() - before.len();
        match before.strip_suffix(&renamed_length.to_string()) {
            Some(before) => done.extend([before, &length.to_string(), name]),
            None => done.extend([before, name]),
        }
        rest = after;
    }
    if done.is_empty() { text.into() } else { (done + rest).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_restored_with_its_mangled_length() {
        let name = String::from_utf8(renamed(b"Own", 12)).unwrap();
        let symbol = format!("_Z1kILi3EN2ns{}{name}EEvv", name.len());
        assert_eq!((&*restored(&symbol), owner(&symbol)), ("_Z1kILi3EN2ns3OwnEEvv", Some(12)));
        assert_eq!(restored(&format!("'{name}' is unused")), "'Own' is unused");
    }
}
