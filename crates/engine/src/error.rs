use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How both the system and a tool's log say so.
pub const DISK_IS_FULL: &str = "No space left on device";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("`{}` is not valid UTF-8; rename it", .0.display())]
    PathEncoding(PathBuf),
    #[error("`{}` does not exist", .0.display())]
    MissingInput(PathBuf),
    #[error("{label} failed ({status})\n{}", log.trim_end())]
    Failed { label: String, status: std::process::ExitStatus, log: String },
    #[error("{label} was killed even when it ran alone, most likely for lack of memory")]
    OutOfMemory { label: String },
    #[error("{label} was stopped after {seconds} s\nhint: if it needs longer, raise `--time-limit`")]
    TimedOut { label: String, seconds: f64 },
    #[error("{label} did not write `{output}`")]
    MissingOutput { label: String, output: String },
    #[error("the cached file `{}` changed during the build; run the build again", .0.display())]
    Damaged(PathBuf),
    #[error("cannot use the cache `{}`: {cause}\nhint: set WAVEKILN_CACHE to a folder that you can write to", folder.display())]
    UnusableCache { folder: PathBuf, cause: Box<Self> },
    #[error("{0}")]
    Remote(String),
    /// The user interrupted the build, or another goal failed.
    #[error("stopped")]
    Stopped,
}
