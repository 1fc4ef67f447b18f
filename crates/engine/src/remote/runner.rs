//! The worker's end: checks the toolchain, lays the client's files out as the client has them, and runs each job as a
//! local action.

use std::{
    collections::BTreeMap,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, mpsc},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{
    Action, Blob, Cost, Digest, Error, Result, Roots,
    blob::Place,
    local::Sandbox,
    lock,
    observe::{Observations, Observer, Seen},
    process,
    record::Usage,
    stamps::Stamps,
};

/// The subcommand by which wavekiln's binary calls [`run_requested`].
pub const RUNNER_COMMAND: &str = "internal-runner";
pub(super) const PROGRAM: &str = "wavekiln";
pub(super) const REQUEST: &str = "request.json";
pub(super) const OUT: &str = "out";
pub(super) const REPLY: &str = "reply.json";
/// A larger file is linked into place. A smaller one may be a header, which must not be the same file as its twin.
const LARGEST_COPY: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub inputs: BTreeMap<String, Digest>,
    pub outputs: Vec<String>,
    pub packed: Option<String>,
    pub preload: Option<String>,
    pub estimate: Cost,
    pub allocates_much: bool,
    pub time_limit: Option<Duration>,
    /// By name, with their folders if they are installed on the worker.
    pub roots: Vec<(String, Option<PathBuf>)>,
    /// What the client sees of the installed files that the job uses.
    pub expected: Observations,
    /// The other files, by rooted path.
    pub staged: Vec<(String, Staged)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Staged {
    File(Digest),
    /// An earlier file under another name, which matters to `#pragma once`.
    SameAs(String),
    /// Only its presence matters.
    Empty,
    Folder,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Reply {
    Done {
        outputs: BTreeMap<String, Digest>,
        log: String,
        usage: Usage,
    },
    Failed(String),
    /// The rooted path of a file that differs.
    OtherToolchain(String),
}

/// Carries out the request in the current folder, which is a remote action's input root.
pub fn run_requested() -> Result<()> {
    let here = std::env::current_dir()?;
    let jobs: Vec<Job> = serde_json::from_slice(&fs_err::read(REQUEST)?).map_err(std::io::Error::from)?;
    fs_err::create_dir_all(OUT)?;
    let stamps = Stamps::new(lasting_folder().unwrap_or_else(|| here.clone()));
    let run = |job| run(job, &here, &stamps).unwrap_or_else(|error| Reply::Failed(error.to_string()));
    let replies = Vec::from_iter(jobs.into_iter().map(run));
    Ok(fs_err::write(REPLY, serde_json::to_vec(&replies).map_err(std::io::Error::from)?)?)
}

/// For the stamps that spare each action the hashing of the compiler. Nobody else may be able to write them.
fn lasting_folder() -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("wavekiln-stamps-{user}"));
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    let metadata = std::fs::symlink_metadata(&folder).ok()?;
    (metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0).then_some(folder)
}

fn run(job: Job, here: &Path, stamps: &Stamps) -> Result<Reply> {
    let scratch = tempfile::tempdir_in(here)?;
    // Deep enough that no `..` leads out of a tree's own folder.
    let depth = job.staged.iter().map(|(path, _)| path.matches("..").count()).max().unwrap_or(0);
    let roots = job.roots.iter().fold(Roots::default(), |roots, (name, installed)| {
        let staged = || scratch.path().join(name).join("up/".repeat(depth) + "root");
        roots.with(name, installed.clone().unwrap_or_else(staged))
    });
    let changes = Vec::from_iter(Observer { roots: &roots, stamps }.changes(&job.expected));
    if let Some((path, ..)) = changes.iter().find(|(_, expected, _)| matches!(expected, Seen::File(_))) {
        return Ok(Reply::OtherToolchain((*path).to_owned()));
    }
    if let Some((path, ..)) = changes.first() {
        return Ok(Reply::Failed(format!("only one of the two machines has `{path}`")));
    }
    job.staged.iter().try_for_each(|(rooted, entry)| stage(rooted, entry, &roots, here))?;

    // A blob on disk becomes a symbolic link, by which Python would not find a script's neighbours.
    let input = |(name, digest): (String, Digest)| {
        let stored = Blob { digest, place: Place::Stored(here.join(digest.hex())) };
        Ok((name, if digest.size > LARGEST_COPY { stored } else { Blob::new(stored.bytes()?) }))
    };
    let action = Action {
        args: job.args,
        env: job.env,
        inputs: job.inputs.into_iter().map(input).collect::<Result<_>>()?,
        outputs: job.outputs,
        packed: job.packed.map(|name| &*name.leak()),
        preload: job.preload.map(|name| &*name.leak()),
        estimate: job.estimate,
        allocates_much: job.allocates_much,
        ..Action::default()
    };
    let (sandbox, started) = (Sandbox::new(&action, &roots, scratch.path())?, Instant::now());
    let (running, (alive, ended)) = (&Mutex::new(None), mpsc::channel::<()>());
    let (exit, log) = std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = ended.recv_timeout(job.time_limit.unwrap_or(Duration::MAX));
            lock(running).inspect(|&pid| process::kill_group(pid));
        });
        let _alive = alive;
        sandbox.run(&action, &roots, |pid| *lock(running) = pid)
    })?;
    if !exit.status.success() {
        return Ok(Reply::Failed(format!(
            "it failed there ({}): {}",
            exit.status,
            log.trim_end().lines().last().unwrap_or_default()
        )));
    }
    let mut outputs = BTreeMap::new();
    for (name, blob) in sandbox.take_outputs(&action, scratch.path())? {
        fs_err::rename(blob.path().unwrap_or(name.as_ref()), here.join(OUT).join(blob.digest.hex()))?;
        outputs.insert(name, blob.digest);
    }
    let seconds = started.elapsed().as_secs_f64();
    let usage = Usage { seconds, cpu_seconds: exit.cpu_seconds, memory: exit.peak_memory, remote: true };
    Ok(Reply::Done { outputs, log, usage })
}

fn stage(rooted: &str, entry: &Staged, roots: &Roots, here: &Path) -> Result<()> {
    let real = |rooted: &str| roots.real(rooted).ok_or_else(|| Error::MissingInput(rooted.into()));
    let place = real(rooted)?;
    fs_err::create_dir_all(place.parent().unwrap_or(&place))?;
    // Two paths can meet here: through `.` and `..`, as on the client, or for want of the client's symbolic links.
    let content = std::fs::read(&place).ok();
    let clash = || Error::Remote(format!("`{rooted}` cannot be laid out without its symbolic links"));
    match (entry, content) {
        (Staged::Folder, _) => fs_err::create_dir_all(place)?,
        (Staged::Empty, None) => fs_err::write(place, "")?,
        (Staged::Empty, Some(_)) => {}
        (Staged::SameAs(first), None) => fs_err::hard_link(real(first)?, place)?,
        (Staged::SameAs(first), Some(content)) if content == fs_err::read(real(first)?)? => {}
        (Staged::File(digest), None) if digest.size > LARGEST_COPY => {
            fs_err::os::unix::fs::symlink(here.join(digest.hex()), place)?;
        }
        (Staged::File(digest), None) => drop(fs_err::copy(here.join(digest.hex()), place)?),
        (Staged::SameAs(_) | Staged::File(_), Some(_)) => return Err(clash()),
    }
    Ok(())
}
