//! What a compiler fixes before it reads any text: the name of the main file, and the id of the compilation unit.
//!
//! Every shared compile runs under the same placeholders for these, with or without company, and its object then gets
//! the unit's own. An object that still holds a placeholder is not used.

use engine::Blob;
use md5::{Digest, Md5};
use memchr::memmem;
use toolchain::{Result, job::Job};

use crate::way::{Cause, Reason};

pub const FILE_NAME: &str = "wavekiln_main_file";
const CUID: &str = "wavekiln";
/// Room for the real path in the debug information.
const DEBUG_NAME_LENGTH: usize = 512;

fn debug_name() -> String {
    format!("{FILE_NAME:_<DEBUG_NAME_LENGTH$}")
}

pub fn anonymous(job: &Job) -> Job {
    let job =
        job.clone().without(&["-cuid="]).reading("hip", FILE_NAME).without_options(&["-main-file-name"]);
    job.with([format!("-cuid={CUID}"), "-main-file-name".to_owned(), debug_name()])
}

/// Gives `object`, which `job` made, the name of the source at `path`.
pub fn name_file(object: &[u8], job: &Job, path: &str) -> Result<std::result::Result<Blob, Reason>> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let as_identifier =
        |byte: u8| if byte.is_ascii_alphanumeric() || byte == b'.' { char::from(byte) } else { '_' };
    let in_symbols = String::from_iter(name.bytes().map(as_identifier));
    let mut object = amdgpu::edit::rename(object, |symbol| match symbol {
        FILE_NAME => Some(name.to_owned()),
        _ => symbol.contains(FILE_NAME).then(|| symbol.replace(FILE_NAME, &in_symbols)),
    })?;
    let shown = debug_path(job, path);
    if job.find(&["-debug-info-kind="]).is_some() && shown.len() <= DEBUG_NAME_LENGTH {
        object = amdgpu::edit::shorten_debug_string(&object, &debug_name(), &shown)?;
    }
    Ok(match memmem::find(&object, FILE_NAME.as_bytes()) {
        Some(_) => Err(Reason::from(Cause::DependsOnItsFile).about("the name of the main file")),
        None => Ok(Blob::new(object)),
    })
}

/// `path` after the job's prefix maps, of which the last that fits wins.
fn debug_path(job: &Job, path: &str) -> String {
    let maps =
        job.args.iter().rev().filter_map(|arg| arg.strip_prefix("-fdebug-prefix-map=")?.split_once('='));
    let mapped = maps.into_iter().find_map(|(old, new)| Some(format!("{new}{}", path.strip_prefix(old)?)));
    mapped.unwrap_or_else(|| path.to_owned())
}

/// Gives `object` the symbols that `-cuid=CUID` would have.
pub fn name_unit(object: &Blob, cuid: &str) -> Result<Blob> {
    let (old, new) = (hash(CUID), hash(cuid));
    let rename = |symbol: &str| symbol.contains(&old).then(|| symbol.replace(&old, &new));
    Ok(Blob::new(amdgpu::edit::rename(&object.bytes()?, rename)?))
}

/// What clang makes of an id for its symbols: the low half of its MD5.
fn hash(cuid: &str) -> String {
    format!("{:x}", u128::from_le_bytes(Md5::digest(cuid).into()) as u64)
}
