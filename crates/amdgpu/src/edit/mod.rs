//! Edits of relocatable ELF objects that save running the compiler again. All are deterministic.

mod debug_string;
mod embed;
mod relocatable;
mod rename;

pub use debug_string::shorten_debug_string;
pub use embed::{embed_fat_binary, fat_binary, fat_binary_size};
pub use rename::rename;
