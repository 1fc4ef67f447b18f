//! Runs and times commands in a fresh folder with an empty cache.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub const TABLE_HEADER: &str = "| workload | baseline CPU | CPU | ratio | baseline wall | wall | ratio | largest process, baseline and ours | all processes |\n\
    |---|---|---|---|---|---|---|---|---|";

#[derive(Clone, Copy, Default)]
pub struct Measure {
    pub wall: f64,
    /// Of the command and all of its descendants.
    pub cpu: f64,
    /// Megabytes of the largest single process.
    pub largest: u64,
    /// Megabytes of the command's own process.
    pub own: u64,
    /// Megabytes of all its processes at once, with shared pages counted once.
    pub together: u64,
}

impl Measure {
    /// What a whole workload would take, from a sample of it.
    pub fn scaled(self, factor: f64) -> Self {
        Self { wall: self.wall * factor, cpu: self.cpu * factor, ..self }
    }

    pub fn median(mut runs: Vec<Self>) -> Self {
        runs.sort_by(|a, b| a.cpu.total_cmp(&b.cpu));
        runs.get(runs.len() / 2).copied().unwrap_or_default()
    }
}

pub fn print_row(workload: &str, baseline: Measure, ours: Measure) {
    let time = |seconds: f64| match seconds {
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..100.0 => format!("{seconds:.1} s"),
        _ => format!("{seconds:.0} s"),
    };
    let pair =
        |before: f64, after: f64| format!("{} | {} | {:.2}x", time(before), time(after), before / after);
    let (cpu, wall) = (pair(baseline.cpu, ours.cpu), pair(baseline.wall, ours.wall));
    let memory = |of: fn(Measure) -> u64| format!("{} MB, {} MB", of(baseline), of(ours));
    // A short build can end between two samples.
    let (largest, together) = (memory(|it| it.largest), memory(|it| it.together.max(it.largest)));
    println!("| {workload} | {cpu} | {wall} | {largest} | {together} |");
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Where workloads leave their records for the simulation.
pub fn records_folder() -> Result<PathBuf> {
    let folder = repository("target/bench-records");
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}

pub struct Bench {
    /// Of the workload.
    pub name: &'static str,
    folder: tempfile::TempDir,
    pub jobs: String,
}

impl Bench {
    pub fn new(name: &'static str) -> Result<Self> {
        Ok(Self {
            name,
            folder: tempfile::tempdir()?,
            jobs: format!("-j{}", std::thread::available_parallelism()?),
        })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(name);
        fs_err::create_dir_all(path.parent().context("no folder")?)?;
        Ok(fs_err::write(path, text)?)
    }

    pub fn append(&self, name: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = self.path(name);
        Ok(fs_err::write(&path, fs_err::read_to_string(&path)? + text)?)
    }

    /// A folder that may be absent.
    pub fn remove(&self, name: &str) -> Result<()> {
        if self.path(name).exists() {
            fs_err::remove_dir_all(self.path(name))?;
        }
        Ok(())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("WAVEKILN_CACHE", self.path("cache"))
            .env("CCACHE_DIR", self.path("ccache"));
        command.env_remove("WAVEKILN_EXPLAIN").env_remove("MAKEFLAGS").env_remove("CARGO_MAKEFLAGS");
        command
    }

    /// The binary that was built beside this one.
    pub fn wavekiln(&self) -> Result<Command> {
        Ok(self.command(std::env::current_exe()?.with_file_name("wavekiln")))
    }

    /// Returns what an untimed command prints.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let output =
            command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(output.status.success(), "{command:?} failed:\n{text}");
        Ok(text)
    }

    pub fn time(&self, command: &mut Command) -> Result<Measure> {
        self.time_as_it_is(command.stdout(std::io::stderr()))
    }

    pub fn time_as_it_is(&self, command: &mut Command) -> Result<Measure> {
        let start = Instant::now();
        let pid = command.spawn().with_context(|| format!("cannot run {command:?}"))?.id() as i32;
        let (running, ended) = mpsc::channel::<()>();
        let watcher = std::thread::spawn(move || {
            let (mut peak, mut together, mut ticks) = (0, 0, 0);
            while ended.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                peak = kilobytes(&format!("/proc/{pid}/status"), "VmHWM:").unwrap_or(peak);
                // This walks every page, so doing it often would slow the command down.
                if ticks % 10 == 0 {
                    together = together.max(tree_kilobytes(&pid.to_string()));
                }
                ticks += 1;
            }
            (peak / 1024, together / 1024)
        });
        let mut status = 0;
        // SAFETY: `rusage` is plain numbers, and both pointers are valid for the call.
        let (waited, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(pid, &mut status, 0, &mut usage), usage)
        };
        let wall = start.elapsed().as_secs_f64();
        drop(running);
        ensure!(waited == pid && status == 0, "{command:?} failed");
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let (own, together) = watcher.join().unwrap_or_default();
        Ok(Measure {
            wall,
            cpu: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            largest: usage.ru_maxrss as u64 / 1024,
            own,
            together,
        })
    }

    /// Of the last build that used this cache.
    pub fn keep_record(&self, name: &str, cache: &str) -> Result<engine::record::Record> {
        let json = self.run(self.wavekiln()?.args(["report", "--json", "--cache", cache]))?;
        fs_err::write(records_folder()?.join(format!("{name}.json")), &json)?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Fails unless two builds hold the same kernels.
    pub fn compare(&self, workload: &str, baseline: &str, ours: &str) -> Result<()> {
        let output = self.wavekiln()?.args(["diff", baseline, ours]).stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        eprint!("{text}");
        println!("<!-- {workload}: {} -->", text.lines().last().unwrap_or("the comparison failed"));
        ensure!(output.status.success(), "{workload}: the kernels differ from the baseline's");
        Ok(())
    }
}

fn kilobytes(file: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

fn tree_kilobytes(pid: &str) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    let own = kilobytes(&format!("/proc/{pid}/smaps_rollup"), "Pss:").unwrap_or(0);
    own + children.split_whitespace().map(tree_kilobytes).sum::<u64>()
}
