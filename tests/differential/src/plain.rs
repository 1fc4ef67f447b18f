//! The reference: one plain compile for each source, and a store for its results.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, Set, process};

pub const ARCH: &str = "gfx942";

#[derive(Debug, PartialEq)]
pub enum Plain {
    /// One object for each source, in order.
    Built(Vec<Vec<u8>>),
    /// The first error.
    Failed(String),
}

/// Compiles the set, whose files are in `folder`, as far as the first failure.
pub fn build(set: &Set, folder: &Path) -> Result<Plain> {
    let mut objects = Vec::new();
    for source in set.sources() {
        let name = format!("{source}.o");
        let mut clang = Command::new("clang++");
        clang.current_dir(folder).args(["-x", "hip", &format!("--offload-arch={ARCH}")]);
        let output = process::output(clang.args(&set.flags).args(["-c", source, "-o", &name]))?;
        let log = process::lossy(&output.stderr);
        // A compiler that was killed has given no verdict, and must not leave one in the store.
        if output.status.code().is_none() || log.contains("unable to execute command") {
            return Err(format!("`clang++` was stopped on `{source}`: {log}").into());
        }
        if !output.status.success() {
            return Ok(Plain::Failed(process::first_error(&log).into()));
        }
        objects.push(fs::read(folder.join(&name))?);
        fs::remove_file(folder.join(&name))?;
    }
    Ok(Plain::Built(objects))
}

/// Plain results, one file for each set.
pub struct Store {
    folder: PathBuf,
    compiler: String,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)
            .map_err(|error| format!("cannot create `{}`: {error}", folder.display()))?;
        let compiler = process::stdout(Command::new("clang++").arg("--version"))?;
        Ok(Self { folder: folder.into(), compiler })
    }

    pub fn get_or_build(&self, set: &Set, folder: &Path) -> Result<Plain> {
        // Another release of Rust may hash differently, which only costs misses.
        let mut hasher = DefaultHasher::new();
        (&self.compiler, &set.files, &set.flags).hash(&mut hasher);
        let path = self.folder.join(format!("{:016x}", hasher.finish()));
        if let Some(plain) = fs::read(&path).ok().and_then(|bytes| decode(&bytes)) {
            return Ok(plain);
        }
        let plain = build(set, folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&encode(&plain))?;
        file.persist(path)?;
        Ok(plain)
    }
}

const BUILT: u8 = b'B';
const FAILED: u8 = b'F';

/// Objects are mostly padding, so a run of zeros is stored as one zero and a count.
fn encode(plain: &Plain) -> Vec<u8> {
    let objects = match plain {
        Plain::Built(objects) => objects,
        Plain::Failed(error) => return [&[FAILED], error.as_bytes()].concat(),
    };
    let mut bytes = vec![BUILT];
    for object in objects {
        bytes.extend((object.len() as u64).to_le_bytes());
        for run in object.chunk_by(|a, b| *a == 0 && *b == 0).flat_map(|run| run.chunks(255)) {
            bytes.push(run[0]);
            if run[0] == 0 {
                bytes.push(run.len() as u8);
            }
        }
    }
    bytes
}

fn decode(bytes: &[u8]) -> Option<Plain> {
    let mut rest = match bytes.split_first()? {
        (&BUILT, rest) => rest,
        (&FAILED, error) => return Some(Plain::Failed(process::lossy(error))),
        _ => return None,
    };
    let mut objects = Vec::new();
    while !rest.is_empty() {
        let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        let mut object = Vec::new();
        while (object.len() as u64) < length {
            match *rest.split_off_first()? {
                0 => object.resize(object.len() + usize::from(*rest.split_off_first()?), 0),
                byte => object.push(byte),
            }
        }
        objects.push(object);
    }
    Some(Plain::Built(objects))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_survive_the_store() {
        let built = Plain::Built(vec![[&[1, 1, 0, 2][..], &[0; 600]].concat(), vec![0, 7]]);
        for plain in [built, Plain::Failed("error: no".into())] {
            assert_eq!(decode(&encode(&plain)), Some(plain));
        }
    }
}
