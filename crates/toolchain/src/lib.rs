//! Finds ROCm and LLVM, and turns HIP and OpenCL sources into the engine's actions.
//!
//! [`plan`] groups [`Unit`]s into [`Batch`]es, [`Batch::compile`] gives each unit the object that it would
//! have had alone, and a [`Linker`] makes programs and libraries of them. No command line is hard-coded: clang's
//! driver is asked for its jobs, and those are run.

mod assemble;
mod batch;
mod chain;
mod driver;
mod early_inline;
mod error;
mod headers;
mod ir;
mod job;
mod launch;
mod link;
pub mod opencl;
mod pass;
mod passes;
mod pipeline;
mod prefetch;
mod preprocessed;
mod rocm;
pub mod saved_temps;
mod source;
mod steps;
mod unit;

pub use batch::{Batch, Batching, Compiled, plan};
pub use error::{Error, Result};
pub use ir::{STEP_COMMAND, run_step};
pub use launch::{Launch, Launched};
pub use link::{Archiver, Linker};
pub use pass::DEVICE_PASS;
pub use rocm::{BASE_ROOT, Search, Toolchain, add_roots, compressed_format, find_program};
pub use source::{PRIVATE_NAMESPACE, split_after_includes};
pub use steps::{DeviceCompiler, Step};
pub use unit::{CodeChanges, Flags, Source, Unit};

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
