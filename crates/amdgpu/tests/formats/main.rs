//! Checks the crate against what clang, lld and clang-offload-bundler write and accept.
//!
//! LLVM's tools must be on `PATH`, and `ROCM_PATH` must be set.

mod bundles;
mod code_objects;
mod comparisons;
mod edits;
mod prefetches;
mod scans;
mod support;
mod targets;
