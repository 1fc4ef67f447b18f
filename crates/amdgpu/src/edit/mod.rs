//! Edits of relocatable ELF objects that save running the compiler again. All are deterministic.

mod embed;
mod merge;
mod relocatable;
mod rename;

pub use embed::{embed_fat_binary, fat_binary, fat_binary_size};
pub use merge::merge_metadata;
pub use rename::rename;
