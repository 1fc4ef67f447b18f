//! Finds ROCm and LLVM, and turns the driver's jobs into the engine's actions.
//!
//! No command line is hard-coded: clang's [`driver`] is asked for its jobs, and each [`job::Job`] is run as it said.

mod assemble;
pub mod driver;
mod error;
pub mod headers;
pub mod job;
mod link;
pub mod opencl;
pub mod pass;
pub mod prefetch;
mod preprocessed;
pub mod rocm;
pub mod saved_temps;
mod source;
mod step;

pub use error::{Error, Result};
pub use link::{Archiver, Linker};
pub use rocm::{BASE_ROOT, Search, Toolchain, add_roots, compressed_format, find_program};
pub use source::Source;
pub use step::Step;

/// For the key of a step that wavekiln's own code has a hand in.
pub fn own_code(task: &engine::Task) -> Result<String> {
    Ok(task.digest(&engine::Roots::link_name(rocm::SELF_ROOT))?.to_string())
}

/// Property tests are quick, and the same on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 2000, rng_seed, failure_persistence: None, ..Default::default() }
}
