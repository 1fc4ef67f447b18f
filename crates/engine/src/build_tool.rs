//! The stamp and the depfile that tell make or Ninja when to run a build again.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{Engine, Mode, Result, escape_for_make, lock, observe::Seen, parse_depfile, write_if_changed};

impl Engine {
    pub(crate) fn collect_inputs<'a>(&self, observations: impl Iterator<Item = (&'a String, Seen)>) {
        if let Some(inputs) = &self.inputs {
            lock(inputs).extend(observations.map(|(path, seen)| (path.clone(), seen)));
        }
    }

    /// For a file or folder that decides what is built, and that no step observes.
    pub fn note_input(&self, path: &Path) -> Result<()> {
        if self.inputs.is_some() {
            self.collect_inputs([(&self.roots().rooted(path)?, Seen::SomeFile)].into_iter());
        }
        Ok(())
    }

    /// Touches `stamp`, and writes the depfile `STAMP.d` of all that the build read and all that it wrote.
    ///
    /// A build tool cannot watch for a file to appear, so it is given the folder in which one was looked for. Folders
    /// under `busy` are left out: the build itself keeps changing them. So is `/`, which CMake cannot pass on.
    pub fn write_stamp(&self, stamp: &Path, busy: &Path) -> Result<()> {
        let mut paths = BTreeSet::new();
        let inputs = self.inputs.as_ref().map(|inputs| lock(inputs).clone()).unwrap_or_default();
        for (rooted, seen) in inputs {
            let Some(path) = self.roots().real(&rooted) else { continue };
            paths.extend(match seen {
                Seen::File(_) | Seen::SomeFile | Seen::Listing(_) => Some(path),
                Seen::Present => None,
                Seen::Absent => {
                    let folder = path.ancestors().find(|folder| folder.is_dir());
                    folder
                        .and_then(|folder| folder.canonicalize().ok())
                        .filter(|folder| !folder.starts_with(busy) && folder.parent().is_some())
                }
            });
        }
        // Build tools drop `..` as text, which is wrong after a symbolic link.
        let plain =
            |path: PathBuf| match path.components().any(|part| part == std::path::Component::ParentDir) {
                true => path.canonicalize().ok(),
                false => path.exists().then_some(path),
            };
        let escaped = |path: &Path| escape_for_make(&path.to_string_lossy());
        let inputs = Vec::from_iter(paths.into_iter().filter_map(plain));
        let outputs = self.published();
        let lines = inputs.iter().chain(outputs.keys()).map(|path| format!(" \\\n  {}", escaped(path)));
        let rule = format!("{}:{}\n", escaped(&std::path::absolute(stamp)?), lines.collect::<String>());
        let depfile = depfile_of(stamp);
        write_if_changed(&depfile, rule, Mode::Plain)?;
        fs_err::File::open(&depfile)?.file().set_modified(SystemTime::now())?;

        // After an edit during the build, the stamp has to be the older one.
        let started = self.store.opened;
        fs_err::write(stamp, "")?;
        if inputs.iter().any(|input| is_newer(input, started)) {
            fs_err::File::open(stamp)?.file().set_modified(started)?;
        }
        Ok(())
    }
}

/// Whether no file has changed since the build that wrote `stamp` ended. An edit before then is the next build's work.
pub fn is_stamp_current(stamp: &Path) -> bool {
    let depfile = depfile_of(stamp);
    let (Ok(ended), Ok(rule)) =
        (depfile.metadata().and_then(|it| it.modified()), std::fs::read_to_string(&depfile))
    else {
        return false;
    };
    !parse_depfile(&rule).iter().map(Path::new).any(|path| is_newer(path, ended) && !path.is_dir())
}

fn depfile_of(stamp: &Path) -> PathBuf {
    let mut path = stamp.as_os_str().to_owned();
    path.push(".d");
    path.into()
}

/// A missing file counts as newer, as it does for make.
fn is_newer(path: &Path, time: SystemTime) -> bool {
    std::fs::metadata(path).and_then(|metadata| metadata.modified()).map_or(true, |modified| modified > time)
}
