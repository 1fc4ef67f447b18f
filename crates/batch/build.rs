//! Builds the library that clang preloads, for `src/fork/mod.rs` to embed.

use std::{env, error::Error, path::PathBuf, process::Command};

const SOURCE: &str = "preload/fork.rs";
const FLAGS: &str = "--edition=2024 --crate-type=cdylib -Copt-level=2 -Cpanic=abort -Clto -Cstrip=symbols";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={SOURCE}");
    // Under clippy, the wrapper lints the library too.
    let mut words = ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os);
    let mut rustc = Command::new(words.find(|word| !word.is_empty()).ok_or("RUSTC is not set")?);
    rustc.args(words).args(FLAGS.split(' ')).args(["--target", &env::var("TARGET")?, SOURCE]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(PathBuf::from(env::var("OUT_DIR")?).join("fork.so"));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("{rustc:?} failed").into()) }
}
