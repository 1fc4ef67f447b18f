//! Child processes: starting, measuring and ending them, with all of their descendants.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

pub(crate) struct Exit {
    pub status: ExitStatus,
    pub cpu_seconds: f64,
    pub peak_memory: u64,
}

/// Runs `command` in a process group of its own. `watch` is told its leader, and when it has ended.
pub(crate) fn run(command: &mut Command, watch: impl Fn(Option<Pid>)) -> io::Result<Exit> {
    command.process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let pid = Pid::from_child(&command.spawn()?);
    watch(Some(pid));
    // The child stays a zombie until nobody can signal it, so its id cannot be reused meanwhile.
    let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let waited = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), exited));
    watch(None);
    let exit = end(pid);
    waited?;
    exit
}

/// How a child that has closed its socket ends. It is not collected, so its id stays reserved.
pub(crate) fn status_after_hang_up(pid: Pid) -> io::Result<ExitStatus> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        if let Some(status) =
            rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options))?
        {
            let code = status.exit_status().map(|code| code << 8);
            return Ok(ExitStatus::from_raw(code.or(status.terminating_signal()).unwrap_or_default()));
        }
        if Instant::now() > deadline {
            kill_group(pid);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Kills what is left of a child's process group, and collects the child.
pub(crate) fn end(pid: Pid) -> io::Result<Exit> {
    kill_group(pid);
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers are valid for the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        if libc::wait4(pid.as_raw_nonzero().get(), &mut status, 0, &mut usage) < 0 {
            return Err(io::Error::last_os_error());
        }
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Exit {
        status: ExitStatus::from_raw(status),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_memory: (usage.ru_maxrss as u64) << 10,
    })
}

pub(crate) fn kill_group(leader: Pid) {
    let _ = rustix::process::kill_process_group(leader, Signal::KILL);
}

/// Of the process and its descendants. A process that has just ended counts as nothing.
pub(crate) fn resident_memory(pid: i32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kilobytes.unwrap_or(0u64) * 1024 + children(pid).into_iter().map(resident_memory).sum::<u64>()
}

pub(crate) fn children(pid: i32) -> Vec<i32> {
    let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}
