//! Builds Tensile device libraries from logic files, in place of TensileCreateLibrary.
//!
//! The phases, each of which reads only earlier results:
//!
//! 1. `logic` parses the files and takes them apart.
//! 2. `derive` has the user's Tensile, through the `adapter`, work out each solution's parameters and record.
//! 3. `plan` names the kernels, numbers the solutions and lists the library's files.
//! 4. `kernels` has Tensile write each assembly kernel, and the `assembler` assemble it; `hip` compiles the others.
//! 5. `link` makes the code objects, and `catalog` the catalogs.

mod adapter;
mod assembler;
mod build;
pub mod catalog;
mod derive;
mod embed;
mod generator;
mod hip;
mod installation;
mod kernels;
mod link;
mod logic;
mod manifest;
mod naming;
mod plan;
mod prepare;
mod request;
mod tools;
mod value;
mod yaml;

pub use build::{Summary, build, routes};
pub use installation::find_package;
pub use manifest::verify_manifest;
pub use request::{Embedding, Layout, Request, Targets};

/// A key for a step that wavekiln's own code has a hand in.
fn own_key(task: &engine::Task, kind: &str) -> anyhow::Result<engine::Key> {
    Ok(engine::Key::new(kind).with("wavekiln", toolchain::own_code(task)?))
}

/// Property tests are quick, and the same on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
