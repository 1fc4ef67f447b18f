//! The real binary, with real clang, CK and CMake. `make test` provides them; a test whose tool is missing fails.

mod batching;
mod ck;
mod cmake;
mod differential;
mod faults;
mod guides;
mod inspect;
mod launcher;
mod library;
mod limits;
mod manifest;
mod opencl;
mod packages;
mod plan;
mod pooling;
mod prefetch;
mod rebuilds;
mod remote;
mod report;
mod shard;
mod support;
mod tensile;
mod trust;
mod tune;
