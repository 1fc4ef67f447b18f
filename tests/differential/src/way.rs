//! Reads from `--explain` how each source went through the front end.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Merged,
    Forked,
    Alone,
    /// wavekiln did not say, as after a failure or for a cached result.
    Unreported,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Merged => "merged",
            Self::Forked => "forked",
            Self::Alone => "alone",
            Self::Unreported => "unreported",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub source: String,
    pub way: Way,
    /// Why no faster way was open, or nothing.
    pub reason: String,
}

impl Route {
    /// The last line about a source counts, because a failure falls to the next way.
    pub(crate) fn read(log: &str, source: &str) -> Self {
        let prefix = format!("explain: {source}: compiled ");
        let line = log.lines().rev().find_map(|line| line.strip_prefix(&prefix)).unwrap_or_default();
        let way =
            [Way::Merged, Way::Forked, Way::Alone].into_iter().find(|w| line.starts_with(&w.to_string()));
        let reason = line.split_once("because ").map_or("", |(_, reason)| reason);
        Self { source: source.into(), way: way.unwrap_or(Way::Unreported), reason: reason.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_source_has_its_own_way() {
        let log = "explain: a.cpp: compiled merged\nexplain: b.cpp: compiled forked, because of a pragma\n";
        let routes = ["a.cpp", "b.cpp", "c.cpp"].map(|source| Route::read(log, source));
        assert_eq!(routes[1].reason, "of a pragma");
        assert_eq!(routes.map(|route| route.way), [Way::Merged, Way::Forked, Way::Unreported]);
    }
}
