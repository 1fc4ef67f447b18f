//! The file formats of AMD GPU code: target ids, code objects and offload bundles.
//!
//! [`scan`] finds the code objects in a file or folder, and [`compare`] says whether two builds hold the same
//! kernels. [`bundle`], [`edit`] and [`prefetch`] do the steps of a build that need no compiler.

pub mod bundle;
mod code_object;
mod compare;
mod compare_host;
pub mod edit;
mod elf;
mod error;
mod metadata;
pub mod prefetch;
mod scan;
mod target;

pub use code_object::{CodeObject, Kernel};
pub use compare::{Change, Difference, compare};
pub use compare_host::compare_host_objects;
pub use error::{Error, Result};
pub use scan::{Found, scan};
pub use target::Target;
