use std::fmt::Display;

use crate::Digest;

/// Everything that is known to affect a result before the work is done, as an ordered list of named facts.
///
/// The hash and the explanation of a miss both come from this one list, so they cannot drift apart.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Key {
    pub(crate) facts: Vec<(String, String)>,
    #[serde(skip)]
    pub(crate) is_private: bool,
}

impl Key {
    /// `kind` keeps the results of different steps apart.
    pub fn new(kind: &str) -> Self {
        Self::default().with("the kind of step", kind)
    }

    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.facts.push((name.into(), value.to_string()));
        self
    }

    #[must_use]
    pub fn with_all(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        values.into_iter().fold(self, |key, value| key.with(name, value))
    }

    /// Keeps the result from a remote cache: it holds only on this machine, or is quicker to make than to ask for.
    #[must_use]
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    pub fn digest(&self) -> Digest {
        let mut bytes = Vec::new();
        for part in self.facts.iter().flat_map(|(name, value)| [name, value]) {
            bytes.extend((part.len() as u64).to_le_bytes());
            bytes.extend(part.as_bytes());
        }
        Digest::of(bytes)
    }
}
