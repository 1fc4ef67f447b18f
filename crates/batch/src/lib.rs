//! The compile core: gives each HIP source the object of its plain compile, through a front end that it may share.
//!
//! ```text
//! units -> look up -> group the misses -> front ends -> the compiler's own later steps -> objects
//! ```
//!
//! [`plan`] looks up each [`Unit`]'s passes, which are the only cache keys, and sorts the misses into [`Batch`]es.
//! [`Batch::compile`] sends each pass the fastest way that is open to it: merged (`merge`), forked (`fork`) or alone
//! (`alone`). A failure falls to the next way, and the plain compile's verdict is final.

mod alone;
mod back_end;
mod batch;
mod compute;
mod device_compiler;
mod fork;
mod ir;
mod launch;
mod link;
mod member;
mod merge;
mod plan;
mod sort;
mod text;
mod unit;
mod unit_pass;
mod way;

pub use batch::{Batch, Compiled};
pub use device_compiler::{DeviceCompiler, DeviceSource};
pub use ir::{STEP_COMMAND, run_step};
pub use launch::{Launch, Launched};
pub use plan::{Batching, plan};
pub use text::split::split_after_includes;
pub use unit::{CodeChanges, Flags, Unit};
pub use way::{Cause, Reason, Route, Rule, Way};

/// What messages call `count` things of which this is the first.
pub fn name_of_several(first: &str, count: usize) -> String {
    if count > 1 { format!("{first} and {} more", count - 1) } else { first.to_owned() }
}

/// Property tests are quick, and the same on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 2000, rng_seed, failure_persistence: None, ..Default::default() }
}
