//! Templates as CMake's `configure_file(... @ONLY)` reads them. They are bytes: comments may be in any encoding.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

type Variables = BTreeMap<String, String>;

pub struct Template {
    path: PathBuf,
    text: Vec<u8>,
    undefined: RefCell<BTreeSet<String>>,
}

impl Template {
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs_err::read(path)?;
        ensure!(!text.contains(&0), "`{}` is not UTF-8 text; save it in that encoding", path.display());
        Ok(Self::new(path, &text))
    }

    fn new(path: &Path, text: &[u8]) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).to_vec();
        Self { path: path.to_owned(), text, undefined: RefCell::default() }
    }

    /// Every line of the result ends in a line feed, whatever the template's did.
    pub fn render(&self, variables: &Variables) -> Vec<u8> {
        let mut result = Vec::new();
        for line in self.text.split_inclusive(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            self.substitute(
                definition(line, variables).as_ref().map_or(line, String::as_bytes),
                variables,
                &mut result,
            );
            result.push(b'\n');
        }
        result
    }

    /// CMake puts nothing in the place of a variable that has no value, and says nothing.
    pub fn warnings(&self) -> Vec<String> {
        let warn = |name| {
            format!(
                "warning: `@{name}@` in `{}` has no value; give it one with `-D {name}=VALUE`",
                self.path.display()
            )
        };
        self.undefined.take().into_iter().map(warn).collect()
    }

    fn substitute(&self, mut line: &[u8], variables: &Variables, result: &mut Vec<u8>) {
        while let Some(at) = line.iter().position(|&byte| byte == b'@') {
            result.extend(&line[..at]);
            line = &line[at + 1..];
            let length = line
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"_/.+-".contains(byte))
                .count();
            if length > 0 && line.get(length) == Some(&b'@') {
                let name = String::from_utf8_lossy(&line[..length]).into_owned();
                match variables.get(&name) {
                    Some(value) => result.extend(value.as_bytes()),
                    None => self.undefined.borrow_mut().extend([name]),
                }
                line = &line[length + 1..];
            } else {
                result.push(b'@');
            }
        }
        result.extend(line);
    }
}

/// What becomes of a `#cmakedefine` or `#cmakedefine01` line.
fn definition(line: &[u8], variables: &Variables) -> Option<String> {
    let (before, after) = std::str::from_utf8(line).ok()?.split_once("cmakedefine")?;
    let (is_boolean, rest) = after.strip_prefix("01").map_or((false, after), |rest| (true, rest));
    if !before.trim_end().ends_with('#') || !rest.starts_with([' ', '\t']) {
        return None;
    }
    let name = rest.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    let value = variables.get(name).map_or(String::new(), |value| value.to_ascii_uppercase());
    let is_on = !["", "0", "OFF", "NO", "N", "FALSE", "IGNORE", "NOTFOUND"].contains(&value.as_str())
        && !value.ends_with("-NOTFOUND");
    Some(match (is_boolean, is_on) {
        (true, _) => format!("{before}define{rest} {}", u8::from(is_on)),
        (false, true) => format!("{before}define{rest}"),
        (false, false) => format!("/* #undef {name} */"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_value_is_never_expanded_again(before in "[a #$]{0,6}", value in "[@A${}\\\\]{0,6}") {
            let template = Template::new("t".as_ref(), format!("{before}@A@\r\n").as_bytes());
            let rendered = template.render(&[("A".to_owned(), value.clone())].into());
            prop_assert_eq!(rendered, format!("{before}{value}\n").into_bytes());
        }
    }
}
