//! YAML as Tensile reads and writes it, which is by the rules of version 1.1.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use read::read;
pub(crate) use write::flow;
