//! Catalogs: the trees through which rocBLAS finds a solution for a problem, and the solutions' records.

mod compare;
mod read;
mod tree;
mod verify;
mod write;

pub use compare::compare;
pub use verify::{Verified, verify};
pub(crate) use write::write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    MessagePack,
    Yaml,
}

impl Format {
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::MessagePack => "dat",
            Self::Yaml => "yaml",
        }
    }
}
