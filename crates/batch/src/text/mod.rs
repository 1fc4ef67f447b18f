//! A unit's text, with its headers in place and cut into pieces that units can share.

pub mod flatten;
pub mod lex;
pub mod marker;
pub mod pieces;
pub mod split;
