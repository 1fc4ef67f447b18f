//! The C++ of the benchmark programs, which is part of the binary.

use std::path::Path;

use anyhow::{Result, ensure};
use engine::{Mode, write_if_changed};

macro_rules! asset {
    ($name:literal) => {
        ($name, include_str!(concat!("../../assets/pooling/", $name)))
    };
}

pub const DEFAULT_CONFIG: &str = asset!("default_config.json").1;
pub const FAMILY: (&str, &str) = asset!("family.toml");
pub const INSTANCE: (&str, &str) = asset!("pooling_instance.hpp.in");
pub const HARNESS: (&str, &str) = asset!("pooling_harness.cpp");
/// All that the sources include.
pub const HEADERS: [(&str, &str); 3] =
    [asset!("pooling_harness.hpp"), asset!("pooling_support.hpp"), HARNESS];
pub const SHARED: (&str, &str) = asset!("pooling_shared.cpp");
/// Follows an instance's header.
pub const MAIN: (&str, &str) = asset!("pooling_main.inc");

/// Writes what CK's CMake recipe expects to find beside it.
pub fn export(folder: &Path, force: bool) -> Result<()> {
    let (generator, script) = asset!("pooling_instance_builder.py");
    let script = script.replace("\"@WAVEKILN@\"", &serde_json::to_string(&std::env::current_exe()?)?);
    let others =
        [MAIN, asset!("pooling_benchmark_single.cpp"), ("configs/default_config.json", DEFAULT_CONFIG)];
    let files: Vec<_> = HEADERS.into_iter().chain(others).chain([(generator, script.as_str())]).collect();
    for (name, text) in &files {
        let path = folder.join(name);
        let differs = std::fs::read(&path).is_ok_and(|old| old != text.as_bytes());
        ensure!(
            force || !differs,
            "`{}` exists with other content; pass `--force` to replace it",
            path.display()
        );
    }
    for (name, text) in files {
        write_if_changed(
            &folder.join(name),
            text,
            if name == generator { Mode::Executable } else { Mode::Plain },
        )?;
    }
    Ok(())
}
