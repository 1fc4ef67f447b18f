//! Shares the job count and the memory budget with everything else that one make or Ninja is running.
//!
//! Ninja offers no jobserver, and neither tool knows about memory. So the wavekiln processes under one tool write
//! what they hold into a ledger, and count the tool's other jobs in the process tree.

use std::{
    collections::BTreeMap,
    io::{Read, Seek, Write},
    time::{Duration, Instant},
};

use fs_err::File;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::{Key, Result, Store, process, store::open_shared_file};

const CENSUS_INTERVAL: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Load {
    pub jobs: usize,
    pub memory: u64,
}

/// What this process may use in all.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub jobs: usize,
    pub memory: u64,
    /// No other wavekiln runs a job, so waiting would free no memory.
    pub is_alone: bool,
}

type Ledger = BTreeMap<i32, Load>;

pub(crate) struct Neighbours {
    tool: i32,
    /// The tool's `-j`, if it has a limit.
    limit: Option<usize>,
    ledger: File,
    /// The tool's other jobs, and when they were counted.
    census: Option<(Instant, Load)>,
}

impl Neighbours {
    /// `None` if no build tool started this process.
    pub fn find(store: &Store) -> Result<Option<Self>> {
        let Some((tool, is_make)) = build_tool() else { return Ok(None) };
        let arguments = std::fs::read_to_string(format!("/proc/{tool}/cmdline")).unwrap_or_default();
        let arguments = Vec::from_iter(arguments.split('\0').skip(1));
        let flags = std::env::var("MAKEFLAGS").unwrap_or_default();
        let limit = match job_option(&arguments).or_else(|| job_option(&Vec::from_iter(flags.split(' ')))) {
            Some(limit) => Some(limit).filter(|&limit| limit > 0),
            None => is_make.then_some(1),
        };
        // Among the stamps, where pruning finds it.
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let name =
            Key::new("ledger").with("the tool", tool).with("its namespace", namespace.display()).digest();
        let ledger = open_shared_file(&store.root.join("stamps").join(name.hex()))?;
        Ok(Some(Self { tool, limit, ledger, census: None }))
    }

    /// Calls `decide` while no other process decides, and tells the others what this one then holds.
    pub fn take_turn(&mut self, jobs: usize, memory: u64, decide: impl FnOnce(Room) -> Load) {
        // Without the ledger a build still works, within its own limits.
        let is_locked = self.ledger.file().lock().is_ok();
        let mut text = Vec::new();
        let _ = self.ledger.rewind().and_then(|()| self.ledger.read_to_end(&mut text));
        let mut ledger: Ledger = serde_json::from_slice(&text).unwrap_or_default();
        let own = std::process::id() as i32;
        ledger.insert(own, Load::default());
        ledger.retain(|&pid, _| Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid).is_ok()));

        let peers = ledger.iter().filter(|&(&pid, _)| pid != own);
        let peers = Vec::from_iter(peers.map(|(_, load)| *load));
        let census = self.census.filter(|(taken, _)| taken.elapsed() < CENSUS_INTERVAL);
        let census = census.unwrap_or_else(|| (Instant::now(), other_jobs(self.tool, &ledger)));
        self.census = Some(census);
        let taken = peers.iter().map(|peer| peer.jobs.max(1)).sum::<usize>() + census.1.jobs;
        let held = peers.iter().map(|peer| peer.memory).fold(census.1.memory, u64::saturating_add);
        let room = Room {
            // The tool counts this process as one job.
            jobs: self.limit.unwrap_or(jobs).saturating_sub(taken).clamp(1, jobs),
            memory: memory.saturating_sub(held),
            is_alone: peers.iter().all(|peer| peer.jobs == 0),
        };
        ledger.insert(own, decide(room));

        if is_locked {
            let text = serde_json::to_vec(&ledger).unwrap_or_default();
            let written = self.ledger.rewind().and_then(|()| self.ledger.write_all(&text));
            let _ = written.and_then(|()| self.ledger.set_len(text.len() as u64));
            let _ = self.ledger.file().unlock();
        }
    }
}

/// The nearest Ninja, or the outermost of the makes that call each other, and whether it is make.
fn build_tool() -> Option<(i32, bool)> {
    let mut make = None;
    for pid in ancestors(std::process::id() as i32) {
        match std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim() {
            "ninja" | "ninja-build" if make.is_none() => return Some((pid, false)),
            "make" | "gmake" => make = Some((pid, true)),
            "sh" | "dash" | "bash" => {}
            _ if make.is_some() => break,
            _ => {}
        }
    }
    make
}

fn parent(pid: i32) -> Option<i32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn ancestors(pid: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(parent(pid), |&pid| parent(pid)).take_while(|&pid| pid > 0)
}

/// Each leaf of the tree is one job, apart from those under the ledger's processes.
fn other_jobs(pid: i32, ledger: &Ledger) -> Load {
    let of_child = |child: i32| match process::children(child).is_empty() {
        _ if ledger.contains_key(&child) => Load::default(),
        true => Load { jobs: 1, memory: process::resident_memory(child) },
        false => other_jobs(child, ledger),
    };
    let add = |a: Load, b: Load| Load { jobs: a.jobs + b.jobs, memory: a.memory + b.memory };
    process::children(pid).into_iter().map(of_child).fold(Load::default(), add)
}

/// The last `-j` or `--jobs`. Without a number it is 0, which means no limit.
fn job_option(arguments: &[&str]) -> Option<usize> {
    arguments.iter().enumerate().rev().find_map(|(at, argument)| {
        let value = ["--jobs=", "--jobs", "-j"].iter().find_map(|option| argument.strip_prefix(option))?;
        match value {
            "" => Some(arguments.get(at + 1).and_then(|next| next.parse().ok()).unwrap_or(0)),
            _ => value.parse().ok(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::job_option;

    #[test]
    fn the_job_count_is_read_in_each_spelling() {
        for (line, count) in [
            ("-C build -j8 all", Some(8)),
            ("-j 2 -j 3", Some(3)),
            ("--jobs=5", Some(5)),
            ("-j all", Some(0)),
            ("-j4 --jobserver-auth=3,4", Some(4)),
            ("all", None),
        ] {
            assert_eq!(job_option(&Vec::from_iter(line.split(' '))), count, "{line}");
        }
    }
}
