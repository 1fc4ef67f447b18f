//! `wavekiln init`: a manifest and a kernel to start from.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use engine::{Mode, write_if_changed};

use crate::console;

macro_rules! starter {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../examples/saxpy/", $name)))
    };
}

const FILES: [(&str, &str); 5] = [
    starter!("wavekiln.toml"),
    starter!("saxpy.hip"),
    starter!("benchmark.hip"),
    starter!("sizes.csv"),
    starter!("use.c"),
];

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    for (name, _) in FILES {
        let path = args.folder.join(name);
        ensure!(path.symlink_metadata().is_err(), "`{}` exists; name another folder", path.display());
    }
    for (name, text) in FILES {
        write_if_changed(&args.folder.join(name), text, Mode::Plain)?;
    }
    console::print(&format!("wrote a starter; build it with `wavekiln build {}`", args.folder.display()));
    Ok(())
}
