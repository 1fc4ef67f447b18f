//! The input of one comparison.

use std::{collections::BTreeMap, fmt, fs, path::Path};

use crate::{Result, text};

/// What a set was written to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing in it should keep its sources from being merged.
    Mergeable,
    /// It is valid, but a careless merge would change the result.
    Hazard,
    /// A plain compile of one of its sources fails.
    Invalid,
}

/// Sources, headers and flags. The host program calls `long probe_a()`, `probe_b` and `probe_c`, for
/// those that the sources define, and prints the results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    /// Text by file name. Each `*.cpp` is a source.
    pub files: BTreeMap<String, String>,
    pub flags: Vec<String>,
    pub features: Vec<&'static str>,
    pub kind: Kind,
}

impl Set {
    /// A set that has only the prelude, and the flags that stand in for a ROCm installation.
    pub fn new(flags: &str, kind: Kind) -> Self {
        let flags = "-nogpulib -nogpuinc -fhip-new-launch-api".split(' ').chain(flags.split_whitespace());
        Self {
            files: [("prelude.h".into(), include_str!("../support/prelude.h").into())].into(),
            flags: flags.map(String::from).collect(),
            features: Vec::new(),
            kind,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str).filter(|name| name.ends_with(".cpp"))
    }

    /// Writes the files, and the flags to a file named `flags`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let write = || {
            fs::create_dir_all(folder)?;
            self.files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
            fs::write(folder.join("flags"), self.flags.join(" ") + "\n")
        };
        write().map_err(|error| format!("cannot write to `{}`: {error}", folder.display()).into())
    }
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "kind: {:?}", self.kind)?;
        writeln!(f, "features: {}", self.features.join(" "))?;
        writeln!(f, "flags: {}", self.flags.join(" "))?;
        self.files.iter().try_for_each(|(name, text)| write!(f, "\n-- {name}\n{text}"))
    }
}

/// One small set for each kind of fault that sharing a front end has caused.
pub fn cases() -> Vec<(&'static str, Set)> {
    let case = |entry: text::Entry| {
        let mut set = Set::new("-O2", Kind::Hazard);
        set.features.push(entry.name);
        for section in entry.sections {
            match section.title {
                "invalid" => set.kind = Kind::Invalid,
                "flags" => set.flags.extend(section.body.split_whitespace().map(String::from)),
                file => {
                    let opening = match file {
                        "common.h" => "#pragma once\n#include \"prelude.h\"\n",
                        _ if file.ends_with(".cpp") => "#include \"common.h\"\n",
                        _ => "#pragma once\n",
                    };
                    set.files.insert(file.into(), format!("{opening}{}\n", section.body));
                }
            }
        }
        (entry.name, set)
    };
    text::entries(include_str!("../text/cases.txt")).map(case).collect()
}
