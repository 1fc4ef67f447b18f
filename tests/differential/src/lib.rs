//! Checks that `wavekiln lib` gives what one plain compile for each source gives.
//!
//! A [`Set`] is a few small HIP sources and their headers. [`generate`] makes one from a seed, and
//! [`cases`] has fixed ones. A [`Worker`] builds one set both ways, and [`run`] does so for many.
//! `clang++` and `gcc` must be on `PATH`.

mod compare;
mod elf;
mod feature;
mod generate;
mod plain;
mod process;
mod program;
mod run;
mod set;
mod text;
mod way;

pub use compare::{Difference, Options, Outcome, Worker};
pub use generate::generate;
pub use run::{Report, Totals, run, run_cases, run_seeds};
pub use set::{Kind, Set, cases};
pub use way::{Route, Way};

/// A failure of the test itself, such as a missing tool. A difference is not an error.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;
