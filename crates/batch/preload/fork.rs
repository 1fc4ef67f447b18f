//! Preloaded into clang, this makes it fork when it opens a marker file.
//!
//! Each process is a node of a tree, and the root is called `wk-fork`. When the node N opens a file of its own name, it
//! runs one child for each of the files `N.0`, `N.1` and so on, one after another, and then exits. A child goes on with
//! its own file in place of the marker.
//!
//! A node's output goes to `out/N.out` and its messages to `out/N.log`. When it exits, its parent makes `out/N.ok` or
//! `out/N.failed`. A node that was killed has neither.

#![no_std]

use core::{
    ffi::{CStr, c_char, c_int, c_uint, c_ulong},
    fmt::{self, Write},
};

#[link(name = "c")]
unsafe extern "C" {
    fn openat(folder: c_int, path: *const c_char, flags: c_int, ...) -> c_int;
    fn creat(path: *const c_char, mode: c_uint) -> c_int;
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    fn dup2(from: c_int, to: c_int) -> c_int;
    fn close(file: c_int) -> c_int;
    fn fork() -> c_int;
    safe fn _exit(status: c_int) -> !;
    safe fn abort() -> !;
}

const AT_FDCWD: c_int = -100;
const F_OK: c_int = 0;
const PR_SET_PDEATHSIG: c_int = 1;
const SIGKILL: c_ulong = 9;
const CAPACITY: usize = 256;

/// A short path, followed by zeros.
#[derive(Clone, Copy)]
struct Name {
    bytes: [u8; CAPACITY],
    length: usize,
}

/// This process's node. Clang's front end has one thread.
static mut NODE: Name = Name::EMPTY;

impl Name {
    const EMPTY: Self = Self { bytes: [0; CAPACITY], length: 0 };

    fn new(text: fmt::Arguments) -> Self {
        let mut name = Self::EMPTY;
        if name.write_fmt(text).is_err() {
            abort();
        }
        name
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }

    fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }

    /// Makes the node's file with this ending, and returns its descriptor.
    fn create(&self, ending: &str) -> c_int {
        let path = Self::new(format_args!("out/{}.{ending}", self.as_str()));
        // SAFETY: the path ends in a zero.
        let file = unsafe { creat(path.as_ptr(), 0o666) };
        if file < 0 { abort() } else { file }
    }
}

impl Write for Name {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.length + text.len();
        let room = self.bytes[..CAPACITY - 1].get_mut(self.length..end).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.length = end;
        Ok(())
    }
}

/// Returns true in the child, and false in the parent once the child has ended.
fn run_child(child: Name) -> bool {
    // SAFETY: the process has one thread, and these are plain system calls on its own descriptors and child.
    unsafe {
        let pid = fork();
        if pid == 0 {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            NODE = child;
            for (stream, ending) in [(1, "out"), (2, "log")] {
                let file = child.create(ending);
                dup2(file, stream);
                close(file);
            }
            return true;
        }
        let mut status = 0;
        if pid > 0 && waitpid(pid, &mut status, 0) == pid {
            match status {
                0 => close(child.create("ok")),
                0x100 => close(child.create("failed")),
                _ => 0,
            };
        }
        false
    }
}

/// The root has a parent too, so that its end is recorded like any other node's.
extern "C" fn start() {
    if !run_child(Name::new(format_args!("wk-fork"))) {
        _exit(0);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

/// # Safety
/// As for the C library's `open`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller passes a C string, every `Name` ends in a zero, and no other thread writes `NODE`.
    unsafe {
        let node = NODE;
        let file_name = CStr::from_ptr(path).to_bytes().rsplit(|&byte| byte == b'/').next();
        if node.length == 0 || file_name != Some(node.as_str().as_bytes()) {
            return openat(AT_FDCWD, path, flags, mode);
        }
        for number in 0_u32.. {
            let child = Name::new(format_args!("{}.{number}", node.as_str()));
            if access(child.as_ptr(), F_OK) != 0 {
                break;
            }
            if run_child(child) {
                return openat(AT_FDCWD, child.as_ptr(), flags, mode);
            }
        }
        _exit(0)
    }
}

/// # Safety
/// As for the C library's `open64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: on 64-bit Linux the two are one function.
    unsafe { open(path, flags, mode) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
