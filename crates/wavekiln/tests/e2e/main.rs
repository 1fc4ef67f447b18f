//! The real binary, with real clang, CK and CMake. `make test` provides them; a test whose tool is missing fails.

mod batching;
mod ck;
mod inspect;
mod launcher;
mod library;
mod opencl;
mod pooling;
mod prefetch;
mod rebuilds;
mod shard;
mod support;
mod tensile;
