//! Reads enough of a C++ source to tell whether it means the same beside others in one translation unit.

mod lex;
mod shape;

pub(crate) use lex::identifiers;
pub(crate) use shape::{Edit, Include, Shape};
