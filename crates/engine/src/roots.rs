use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The trees that may move between builds: the base folder, the toolchain, a source tree.
///
/// A path under one of them enters commands and keys in *rooted form*, such as `wk.ck/include`. Every action's
/// private folder has a link of that name, so the command is the same on every machine. Other paths stay absolute.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    /// Deepest folder first, so that a tree inside another keeps its own name.
    roots: Vec<(String, PathBuf)>,
    /// The links of the trees that every machine has for itself.
    installed: Vec<String>,
}

const PREFIX: &str = "wk.";

impl Roots {
    /// `folder` is absolute. A name keeps the first folder that it was given.
    #[must_use]
    pub fn with(mut self, name: &str, folder: impl Into<PathBuf>) -> Self {
        if !self.names().any(|known| known == name) {
            self.roots.push((Self::link_name(name), folder.into()));
        }
        self.roots.sort_by_key(|(_, folder)| std::cmp::Reverse(folder.components().count()));
        self
    }

    /// For a toolchain, which a remote worker must have in the same place. Other trees are sent to it.
    #[must_use]
    pub fn with_installed(mut self, name: &str, folder: impl Into<PathBuf>) -> Self {
        self.installed.push(Self::link_name(name));
        self.with(name, folder)
    }

    pub(crate) fn is_installed(&self, rooted: &str) -> bool {
        let first = rooted.trim_start_matches("./").split('/').next();
        rooted.starts_with('/') || self.installed.iter().any(|link| Some(link.as_str()) == first)
    }

    /// The rooted form of the root called `name` itself.
    pub fn link_name(name: &str) -> String {
        format!("{PREFIX}{name}")
    }

    /// A relative `path` starts at the current folder.
    pub fn rooted(&self, path: impl AsRef<Path>) -> Result<String> {
        let absolute = std::path::absolute(path)?;
        let rooted = self.roots.iter().find_map(|(link, folder)| {
            let rest = absolute.strip_prefix(folder).ok()?;
            Some(Path::new(link).components().chain(rest.components()).collect::<PathBuf>())
        });
        rooted
            .unwrap_or(absolute)
            .into_os_string()
            .into_string()
            .map_err(|path| Error::PathEncoding(path.into()))
    }

    /// Where a rooted or absolute path really is. `None` for a file in an action's private folder.
    pub fn real(&self, rooted: &str) -> Option<PathBuf> {
        if rooted.starts_with('/') {
            return Some(rooted.into());
        }
        let rooted = rooted.trim_start_matches("./");
        let (first, rest) = rooted.split_once('/').unwrap_or((rooted, ""));
        let (_, folder) = self.roots.iter().find(|(link, _)| link == first)?;
        Some(if rest.is_empty() { folder.clone() } else { folder.join(rest.trim_start_matches('/')) })
    }

    /// Rewrites the rooted paths in a message as paths that the user can open.
    pub fn reveal(&self, message: &str) -> String {
        self.roots.iter().fold(message.to_owned(), |message, (link, folder)| {
            let real = format!("{}/", folder.display().to_string().trim_end_matches('/'));
            message.replace(&format!("./{link}/"), &real).replace(&format!("{link}/"), &real)
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.roots.iter().map(|(link, _)| &link[PREFIX.len()..])
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.roots.iter().map(|(link, folder)| (link.as_str(), folder.as_path()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_root_wins_and_other_paths_stay_absolute() {
        let roots = Roots::default().with("base", "/src").with("ck", "/src/third party/ck");
        assert_eq!(roots.rooted("/src/third party/ck/include").unwrap(), "wk.ck/include");
        assert_eq!(roots.rooted("/src").unwrap(), "wk.base");
        assert_eq!(roots.rooted("/srcs/a.h").unwrap(), "/srcs/a.h");
        assert_eq!(roots.real("./wk.base/a.h").unwrap(), Path::new("/src/a.h"));
        assert_eq!(roots.real("input.cpp"), None);
        assert_eq!(roots.reveal("wk.base/a.h:1: error"), "/src/a.h:1: error");
    }
}
