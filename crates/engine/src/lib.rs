//! Runs actions once: keys, the content-addressed store, the scheduler, and the local and remote executors.
//!
//! A build is a list of [`Goal`]s. Each gets a [`Task`], through which ordinary blocking code runs [`Action`]s,
//! fans out with [`Task::map`], and remembers whole groups of steps with [`Task::memo`].

mod action;
mod allocator;
mod blob;
mod build;
mod build_tool;
mod depfile;
mod digest;
mod error;
mod execute;
mod explain;
mod goals;
mod key;
mod limits;
mod local;
mod memo;
mod neighbours;
mod observe;
mod options;
mod process;
mod progress;
mod prune;
mod publish;
pub mod record;
pub mod remote;
mod roots;
mod scheduler;
mod stamps;
mod store;
mod substitute;
mod task;
mod witness;
mod worker;

pub use action::{Action, Cost, Discovered, Outputs, Placement};
pub use blob::Blob;
pub use build::Engine;
pub use build_tool::is_stamp_current;
pub use depfile::{escape_for_make, parse_depfile};
pub use digest::Digest;
pub use error::{DISK_IS_FULL, Error, Result};
pub use goals::Goal;
pub use jobserver::Client as Jobserver;
pub use key::Key;
pub use limits::available_memory;
pub use options::{Event, Options};
pub use progress::Progress;
pub use prune::Usage;
pub use publish::{Mode, write_if_changed};
pub use roots::Roots;
pub use store::Store;
pub use task::Task;
pub use worker::{Replies, Workers};

/// A poisoned lock means that another thread panicked, and that panic ends the build.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
