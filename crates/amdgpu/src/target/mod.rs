//! Target ids: a processor, and the features that the code requires to be on or off.

mod processors;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result};

/// In the order of a canonical id.
const FEATURES: [&str; 2] = ["sramecc", "xnack"];

/// The setting of each of [`FEATURES`]. `None` is "any": the code works either way.
type Settings = [Option<bool>; FEATURES.len()];

/// A target id such as `gfx90a:xnack-`. Targets sort by their canonical ids, as they do in clang.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    id: String,
    settings: Settings,
}

impl Target {
    /// Parses ids separated by commas, semicolons, spaces or quotes, and returns them sorted, each once.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let ids = list.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '\''));
        let targets: BTreeSet<Self> =
            ids.filter(|id| !id.is_empty()).map(str::parse).collect::<Result<_>>()?;
        let targets = Vec::from_iter(targets);
        Self::check_combination(&targets)?;
        Ok(targets)
    }

    /// The id without its features.
    pub fn processor(&self) -> &str {
        self.id.split_once(':').map_or(&self.id, |(processor, _)| processor)
    }

    /// The id with `-` for `:`. It parses back to the same target.
    pub fn file_name(&self) -> String {
        self.id.replace(':', "-")
    }

    /// The lanes in a wavefront, unless a compiler flag says otherwise.
    pub fn wave_size(&self) -> u32 {
        if self.generation() >= 10 { 32 } else { 64 }
    }

    pub fn is_generic(&self) -> bool {
        self.processor().ends_with("-generic")
    }

    /// The oldest code object version that current compilers can write for this target.
    pub fn min_code_object_version(&self) -> u8 {
        if self.is_generic() { 6 } else { 4 }
    }

    /// Whether code built for this target runs on every GPU that `gpu` describes.
    ///
    /// So `gfx90a` runs on `gfx90a:xnack+`, but not the other way round.
    pub fn runs_on(&self, gpu: &Self) -> bool {
        let generic = processors::by_name(gpu.processor()).and_then(|processor| processor.generic);
        (self.processor() == gpu.processor() || Some(self.processor()) == generic)
            && self.settings.iter().zip(&gpu.settings).all(|(needs, has)| needs.is_none() || needs == has)
    }

    /// The processors that its code runs on: its own, or for a generic target all that it covers.
    pub fn processors(&self) -> Vec<&str> {
        [self.processor()].into_iter().chain(processors::covered_by(self.processor())).collect()
    }

    pub(crate) fn generation(&self) -> u8 {
        processors::generation(self.processor()).unwrap_or_default()
    }

    /// The target that a code object's ELF flags name, if the table has its processor.
    pub(crate) fn from_elf_flags(flags: u32, code_object_version: u8) -> Option<Self> {
        let processor = processors::by_machine(flags as u8)?;
        let setting = |feature, version_3_bit: u32, shift: u32| {
            if !processor.features.contains(&feature) {
                return None;
            }
            if code_object_version == 3 {
                return Some(flags & version_3_bit != 0);
            }
            match (flags >> shift) & 3 {
                2 => Some(false),
                3 => Some(true),
                _ => None,
            }
        };
        Some(Self::new(processor.name, [setting("sramecc", 0x200, 10), setting("xnack", 0x100, 8)]))
    }

    /// Applies clang's rule for one fat binary: no id sets a feature that its processor's first id leaves open.
    pub(crate) fn check_combination(sorted: &[Self]) -> Result<()> {
        if sorted.is_empty() {
            return Err(Error::NoTargets);
        }
        for (index, target) in sorted.iter().enumerate() {
            let earlier = &sorted[..index];
            let Some(first) = earlier.iter().find(|other| other.processor() == target.processor()) else {
                continue;
            };
            if earlier.last() == Some(target) {
                return Err(Error::ConflictingTargets(target.clone(), target.clone()));
            }
            if first.settings.iter().zip(&target.settings).any(|(a, b)| a.is_none() && b.is_some()) {
                return Err(Error::ConflictingTargets(first.clone(), target.clone()));
            }
        }
        Ok(())
    }

    fn new(processor: &str, settings: Settings) -> Self {
        let mut id = processor.to_owned();
        for (feature, setting) in FEATURES.into_iter().zip(settings) {
            if let Some(on) = setting {
                id.extend([":", feature, if on { "+" } else { "-" }]);
            }
        }
        Self { id, settings }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason| Error::InvalidTarget { id: text.to_owned(), reason };
        let id = text.trim().to_ascii_lowercase().replace("-sramecc", ":sramecc").replace("-xnack", ":xnack");
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default();
        let available = match processors::by_name(processor) {
            Some(known) => known.features,
            None if processors::may_be_newer(processor) => &FEATURES,
            None if processor.contains(|c: char| c.is_ascii_digit()) => {
                let suggestion = processors::nearest(processor);
                return Err(Error::UnknownTarget { name: processor.to_owned(), suggestion });
            }
            None => return Err(invalid("name a processor, such as `gfx942` or `gfx90a:xnack-`".into())),
        };

        let mut settings = Settings::default();
        for part in parts {
            let feature = part.strip_suffix(['+', '-']).unwrap_or(part);
            let Some(index) = FEATURES.iter().position(|known| *known == feature) else {
                return Err(invalid(format!("unknown feature `{feature}`; use `sramecc` or `xnack`")));
            };
            if !available.contains(&feature) {
                return Err(invalid(format!("`{processor}` has no `{feature}` setting; leave it out")));
            }
            if feature == part {
                return Err(invalid(format!("write `{feature}+` for on or `{feature}-` for off")));
            }
            if settings[index].replace(part.ends_with('+')).is_some() {
                return Err(invalid(format!("`{feature}` is set twice; keep one setting")));
            }
        }
        Ok(Self::new(processor, settings))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id)
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.id)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
