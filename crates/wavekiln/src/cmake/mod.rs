//! `wavekiln cmake-dir`: the CMake package, which is part of the binary.

pub mod batch;

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use engine::{Digest, Mode, write_if_changed};

use crate::options::CacheOptions;

macro_rules! file {
    ($name:literal) => {
        ($name, include_str!(concat!("../../assets/cmake/", $name)))
    };
}

const FILES: [(&str, &str); 9] = [
    file!("wavekilnConfig.cmake"),
    file!("wavekilnConfigVersion.cmake"),
    file!("batch.cmake"),
    file!("opencl.cmake"),
    file!("pooling.cmake"),
    file!("rule.cmake"),
    file!("tensile.cmake"),
    file!("ck/InstPrefetchPatch.cmake"),
    file!("ck/ShardInstantiation.cmake"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the package [default: a folder in the cache]
    folder: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let program = std::env::current_exe()?;
    let program = program.to_str().context("wavekiln's own path is not UTF-8; move it")?;
    let folder = std::path::absolute(match &args.folder {
        Some(folder) => folder.clone(),
        None => args.cache.folder()?.join("cmake").join(&Digest::of(program).hex()[..16]),
    })?;
    for (name, text) in FILES {
        let text = text.replace("@PROGRAM@", program).replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        write_if_changed(&folder.join(name), text, Mode::Plain)?;
    }
    Ok(writeln!(std::io::stdout(), "{}", folder.display())?)
}
