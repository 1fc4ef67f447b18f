//! Speeds a command up through its memory allocator, which does not touch what it writes.

use std::{
    ffi::OsString,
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

/// The environment variable that gives `action` its allocator.
pub(crate) fn variable(action: &Action) -> Option<(&'static str, OsString)> {
    if action.allocates_much
        && let Ok((_, path)) = &*MIMALLOC
    {
        return Some(("LD_PRELOAD", path.clone()));
    }
    (action.estimate.seconds >= 1.0).then(|| ("GLIBC_TUNABLES", GLIBC_TUNING.into()))
}
