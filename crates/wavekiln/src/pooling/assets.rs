//! The C++ of the benchmark programs, which is part of the binary.

use std::path::Path;

use anyhow::{Result, ensure};
use engine::{Mode, write_if_changed};

use super::space::{Kernel, TILE_KEYS};

macro_rules! asset {
    ($name:literal) => {
        ($name, include_str!(concat!("../../assets/pooling/", $name)))
    };
}

pub const DEFAULT_CONFIG: &str = asset!("default_config.json").1;
pub const HEADERS: [(&str, &str); 2] = [asset!("pooling_harness.hpp"), asset!("pooling_support.hpp")];
pub const HARNESS: (&str, &str) = asset!("pooling_harness.cpp");
/// Follows an instance's header.
pub const MAIN: (&str, &str) = asset!("pooling_main.inc");

pub struct Template(minijinja::Environment<'static>);

impl Template {
    const SOURCE: (&str, &str) = asset!("pooling_instance.hpp.in");

    pub fn new() -> Result<Self> {
        let mut environment = minijinja::Environment::empty();
        environment.set_keep_trailing_newline(true);
        environment.add_template(Self::SOURCE.0, Self::SOURCE.1)?;
        Ok(Self(environment))
    }

    /// The file name and the text of a kernel's header.
    pub fn header(&self, kernel: &Kernel, name: &str) -> Result<(String, String)> {
        let traits = kernel.traits;
        let mut values = serde_json::json!({
            "name": name,
            "datatype": kernel.datatype.to_string(),
            "reduce_op": traits.op.to_string(),
            "output_index": traits.output_index,
            "propagate_nan": traits.propagate_nan,
            "pooling_dim": traits.dimension.to_string(),
        });
        TILE_KEYS.into_iter().zip(kernel.tile.0).for_each(|(key, size)| values[key] = size.into());
        Ok((format!("pooling_single_{name}.hpp"), self.0.get_template(Self::SOURCE.0)?.render(values)?))
    }
}

/// Writes what CK's CMake recipe expects to find beside it.
pub fn export(folder: &Path, force: bool) -> Result<()> {
    let (generator, script) = asset!("pooling_instance_builder.py");
    let script = script.replace("\"@WAVEKILN@\"", &serde_json::to_string(&std::env::current_exe()?)?);
    let others = [
        HARNESS,
        MAIN,
        asset!("pooling_benchmark_single.cpp"),
        ("configs/default_config.json", DEFAULT_CONFIG),
    ];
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
