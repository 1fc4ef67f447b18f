//! Speeds a command up through its memory allocator, which does not touch what it writes.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::fd::AsRawFd,
    sync::LazyLock,
};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::Action;

/// Huge pages for the heap, which grows in large steps.
const GLIBC_TUNING: &str =
    "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216:glibc.malloc.tcache_count=512";

/// With the path by which children find it. It is in memory, because the loader takes no path with a space, and none on
/// a file system that forbids execution.
static MIMALLOC: LazyLock<io::Result<(File, OsString)>> = LazyLock::new(|| {
    let mut file = File::from(memfd_create("mimalloc", MemfdFlags::CLOEXEC)?);
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/mimalloc.so")))?;
    let path = std::fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string());
    Ok((file, path.into()))
});

/// The environment variables that give `action` its allocator and its own preloaded library.
pub(crate) fn variables(action: &Action) -> Vec<(&'static str, OsString)> {
    let mut variables = Vec::new();
    let mut libraries = Vec::from_iter(action.preload.map(|input| OsString::from(format!("./{input}"))));
    if action.allocates_much
        && let Ok((_, path)) = &*MIMALLOC
    {
        libraries.push(path.clone());
    } else if action.estimate.seconds >= 1.0 {
        variables.push(("GLIBC_TUNABLES", GLIBC_TUNING.into()));
    }
    if !libraries.is_empty() {
        variables.push(("LD_PRELOAD", libraries.join(OsStr::new(":"))));
    }
    variables
}
