//! The local executor: runs one action in a private folder.

use std::{
    collections::BTreeMap,
    path::Path,
    process::{Command, Stdio},
};

use fs_err::os::unix::fs::symlink;
use rustix::process::Pid;
use tempfile::TempDir;

use crate::{
    Action, Blob, Error, Result, Roots, allocator,
    process::{self, Exit},
    stamps::{FileTime, change_time},
};

const LOG: &str = "wk-log";

pub(crate) struct Sandbox {
    folder: TempDir,
    /// When the folder was made, by the clock that stamps files.
    pub created: FileTime,
}

impl Sandbox {
    pub fn new(action: &Action, roots: &Roots, scratch: &Path) -> Result<Self> {
        let folder = TempDir::new_in(scratch)?;
        let created = change_time(&fs_err::metadata(folder.path())?);
        for (link, target) in roots.links() {
            symlink(target, folder.path().join(link))?;
        }
        for name in action.inputs.keys().chain(&action.outputs) {
            if let Some((parent, _)) = name.rsplit_once('/') {
                fs_err::create_dir_all(folder.path().join(parent))?;
            }
        }
        for (name, blob) in &action.inputs {
            let place = folder.path().join(name);
            match blob.path() {
                Some(path) => symlink(path, place)?,
                None => fs_err::write(place, blob.bytes()?)?,
            }
        }
        Ok(Self { folder, created })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Returns how the command ended and what it printed.
    pub fn run(&self, action: &Action, roots: &Roots, watch: impl Fn(Option<Pid>)) -> Result<(Exit, String)> {
        let mut command = self.command(action, roots)?;
        let exit = process::run(&mut command, watch).map_err(|error| cannot_run(&command, &error))?;
        Ok((exit, self.log()?))
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs_err::read(self.path().join(LOG))?).into_owned())
    }

    pub fn command(&self, action: &Action, roots: &Roots) -> Result<Command> {
        let name = action.args.first().map_or("", String::as_str);
        let program = roots.real(name).unwrap_or_else(|| self.path().join(name));
        let log = fs_err::File::create(self.path().join(LOG))?.into_file();
        let mut command = Command::new(&program);
        command.args(action.args.iter().skip(1)).current_dir(self.path());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.env_clear().env("TMPDIR", self.path()).envs(allocator::variables(action));
        // It only says where this machine keeps the libraries, whose content is among the action's reads.
        command
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .envs(&action.env);
        Ok(command)
    }

    /// Moves the declared outputs out of the folder.
    pub fn take_outputs(&self, action: &Action, scratch: &Path) -> Result<BTreeMap<String, Blob>> {
        let mut names = Vec::new();
        for output in &action.outputs {
            if output.ends_with('/') {
                for entry in fs_err::read_dir(self.path().join(output))? {
                    names.push(format!("{output}{}", entry?.file_name().to_string_lossy()));
                }
            } else {
                names.push(output.clone());
            }
        }
        let take = |name: String| {
            let path = self.path().join(&name);
            if !path.is_file() {
                return Err(Error::MissingOutput { label: action.label(), output: name });
            }
            let is_packed = action.packed.is_some_and(|ending| name.ends_with(ending));
            let kept = tempfile::Builder::new().rand_bytes(16).make_in(scratch, |kept| match is_packed {
                true => zstd::stream::copy_encode(fs_err::File::open(&path)?, fs_err::File::create(kept)?, 1),
                false => fs_err::rename(&path, kept),
            })?;
            Ok((name, Blob::from_scratch_file(kept.into_temp_path())?))
        };
        names.into_iter().map(take).collect()
    }
}

pub(crate) fn cannot_run(command: &Command, error: &std::io::Error) -> std::io::Error {
    std::io::Error::new(error.kind(), format!("cannot run `{}`: {error}", command.get_program().display()))
}
