//! The options and environment variables that several commands share.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use amdgpu::Target;
use anyhow::{Context, Result};
use batch::{Batching, CodeChanges};
use engine::Roots;
use toolchain::Search;

use crate::{remote::RemoteOptions, size};

#[derive(clap::Args, Clone)]
pub struct CacheOptions {
    /// The cache folder [default: ~/.cache/wavekiln]
    #[arg(long, env = "WAVEKILN_CACHE", value_name = "DIR", hide_env_values = true)]
    cache: Option<String>,
    /// Past this size, a build drops the results that were used longest ago
    #[arg(long, env = "WAVEKILN_CACHE_SIZE", value_name = "SIZE", default_value = "20G", value_parser = size::parse)]
    pub cache_size: u64,
}

impl CacheOptions {
    pub fn folder(&self) -> Result<PathBuf> {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = given(&self.cache).or(caches.map(|caches| caches.join("wavekiln")));
        folder.context("cannot tell where to keep the cache; set WAVEKILN_CACHE")
    }
}

/// How any build runs.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Jobs to run at once [default: the number of cores, within make's or Ninja's own limit]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<std::num::NonZeroUsize>,
    /// Memory for all jobs together [default: what the machine and its cgroup have free]
    #[arg(long, env = "WAVEKILN_MEMORY", value_name = "SIZE", value_parser = size::parse)]
    pub memory: Option<u64>,
    /// After a failure, build everything else
    #[arg(short, long)]
    pub keep_going: bool,
    /// Say why each step runs, which way each source takes, and why anything is left out
    #[arg(long, env = "WAVEKILN_EXPLAIN", value_parser = clap::builder::FalseyValueParser::new())]
    pub explain: bool,
    /// Build nothing, and print the way that each source would take through the compiler, with the reasons
    #[arg(long)]
    pub plan: bool,
    /// Paths below this folder enter the cache and the outputs in relative form [default: the current folder, or the manifest's]
    #[arg(long, env = "WAVEKILN_BASE", value_name = "DIR", hide_env_values = true)]
    base: Option<String>,
    /// Stop any step that runs for longer, such as a compiler that hangs [default: 12 hours; in `tune`, 60 seconds a run]
    #[arg(long, env = "WAVEKILN_TIME_LIMIT", value_name = "SECONDS", value_parser = parse_seconds)]
    pub time_limit: Option<Duration>,
    /// For a rule of make's or Ninja's: touch FILE, list the inputs in FILE.d, and leave room for the tool's other jobs
    #[arg(long, value_name = "FILE")]
    pub stamp: Option<PathBuf>,
    #[arg(skip)]
    pub is_brief: bool,
    #[command(flatten)]
    pub cache: CacheOptions,
    #[command(flatten)]
    pub remote: RemoteOptions,
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.filter(|limit| !limit.is_zero()).context("give a positive number of seconds")
}

/// What every command that compiles HIP sources takes.
#[derive(clap::Args, Clone)]
pub struct BuildOptions {
    #[command(flatten)]
    pub ck: CkOption,
    /// More compiler and linker flags
    #[arg(last = true, value_name = "FLAGS")]
    pub flags: Vec<String>,
    #[command(flatten)]
    pub batch: BatchOptions,
    #[command(flatten)]
    pub toolchain: ToolchainOptions,
    #[command(flatten)]
    pub run: RunOptions,
}

impl RunOptions {
    pub fn job_count(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, Into::into)
    }

    pub fn with_default_base(&self, folder: &Path) -> Self {
        let base = given(&self.base).unwrap_or_else(|| folder.to_owned());
        Self { base: Some(base.display().to_string()), ..self.clone() }
    }

    pub fn base(&self) -> Result<PathBuf> {
        Ok(given(&self.base).map_or_else(std::env::current_dir, fs_err::canonicalize)?)
    }
}

#[derive(clap::Args, Clone)]
pub struct RocmOption {
    /// The ROCm installation [default: /opt/rocm, then /usr]
    #[arg(long, env = "ROCM_PATH", value_name = "DIR", hide_env_values = true)]
    rocm: Option<String>,
}

impl RocmOption {
    pub fn given(&self) -> Option<PathBuf> {
        given(&self.rocm)
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Toolchain")]
pub struct ToolchainOptions {
    #[command(flatten)]
    rocm: RocmOption,
    /// The clang++ to use [default: ROCm's own, then the one on PATH]
    #[arg(long, env = "HIPCXX", value_name = "PATH", hide_env_values = true)]
    compiler: Option<String>,
    /// The folder of the device libraries [default: where ROCm or the distribution keeps them]
    #[arg(long, env = "HIP_DEVICE_LIB_PATH", value_name = "DIR", hide_env_values = true)]
    device_libraries: Option<String>,
}

impl ToolchainOptions {
    pub fn search(&self) -> Search {
        Search {
            rocm: self.rocm.given(),
            compiler: given(&self.compiler),
            device_libraries: given(&self.device_libraries),
        }
    }
}

#[derive(clap::Args, Clone)]
pub struct ArchOption {
    /// GPU targets, such as `gfx942,gfx90a:xnack-`
    #[arg(long, env = "GPU_TARGETS", value_name = "LIST")]
    arch: Vec<String>,
}

impl ArchOption {
    pub fn given(&self) -> Result<Option<Vec<Target>>> {
        Ok((!self.arch.is_empty()).then(|| Target::parse_list(&self.arch.join(","))).transpose()?)
    }

    /// The GPU of this machine is never a default: a build must give the same files everywhere.
    pub fn required(&self) -> Result<Vec<Target>> {
        self.given()?.context("no GPU target given; name one or more, as in `--arch gfx942`")
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Batching")]
pub struct BatchOptions {
    /// The most sources in one batch; 1 gives each the plain compile [default: by the jobs and the memory]
    #[arg(long, value_name = "N")]
    batch: Option<std::num::NonZeroUsize>,
    /// Share the optimiser between merged sources too. That is faster, and gives valid code that may differ from a plain compile's
    #[arg(long)]
    share_optimiser: bool,
    /// Give each source its own optimiser, as by default, even with `--share-optimiser`
    #[arg(long)]
    exact: bool,
    #[command(flatten)]
    code: CodeOptions,
}

/// Options that change the machine code.
#[derive(clap::Args, Clone)]
pub struct CodeOptions {
    /// Leave out `-mllvm -amdgpu-early-inline-all=true` where it would make the compiler very slow
    #[arg(long, env = "WAVEKILN_DROP_EARLY_INLINE", value_parser = clap::builder::FalseyValueParser::new())]
    drop_early_inline: bool,
    /// Fill in the offsets of marked `s_prefetch_inst_pc_rel` instructions in gfx12 code
    #[arg(long, env = "WAVEKILN_PREFETCH", value_parser = clap::builder::FalseyValueParser::new())]
    prefetch: bool,
}

impl CodeOptions {
    pub fn changes(&self) -> CodeChanges {
        CodeChanges { drop_early_inline: self.drop_early_inline, prefetch: self.prefetch }
    }
}

impl BatchOptions {
    pub fn batching(&self) -> Batching {
        Batching {
            size: self.batch.map(Into::into),
            share_optimiser: self.share_optimiser && !self.exact,
            changes: self.code.changes(),
            ignore_cache: false,
        }
    }
}

#[derive(clap::Args, Clone)]
pub struct CkOption {
    /// The Composable Kernel source tree
    #[arg(long, env = "CK_DIR", value_name = "DIR", hide_env_values = true)]
    ck: Option<String>,
}

impl CkOption {
    pub fn given(&self) -> Option<PathBuf> {
        given(&self.ck)
    }

    pub fn add_root(&self, roots: Roots) -> Roots {
        let ck = self.given().and_then(|ck| ck.canonicalize().ok());
        ck.into_iter().fold(roots, |roots, ck| roots.with("ck", ck))
    }

    /// The tree, which must have the file `needed`.
    pub fn with(&self, needed: &str) -> Result<PathBuf> {
        let ck = self
            .given()
            .context("cannot find Composable Kernel; set CK_DIR to its source tree, or pass `--ck`")?;
        anyhow::ensure!(
            ck.join(needed).is_file(),
            "`{}` does not exist\nhint: CK_DIR must be the top folder of a Composable Kernel tree that has this file",
            ck.join(needed).display()
        );
        Ok(fs_err::canonicalize(ck)?)
    }
}

/// An empty variable counts as unset, as it does for CMake and the shell.
pub fn given(path: &Option<String>) -> Option<PathBuf> {
    path.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn variable(name: &str) -> Option<PathBuf> {
    given(&std::env::var(name).ok())
}
