use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] engine::Error),
    #[error(transparent)]
    Format(#[from] amdgpu::Error),
    #[error("cannot find {what}; looked for:\n{}\nhint: {hint}", list(tried))]
    NotFound { what: &'static str, tried: Vec<PathBuf>, hint: &'static str },
    #[error("`{compiler}` refuses the flags:\n{}", log.trim_end())]
    Refused { compiler: String, log: String },
    #[error("{subject}: {cause}")]
    Prefetch { subject: String, cause: amdgpu::Error },
    #[error("{0}")]
    Unsupported(String),
    /// The same failure stands for several units, and is reported with the first.
    #[error("its batch failed")]
    WithBatch,
}

impl Error {
    /// It follows from another error, or from an interruption, and tells the user nothing new.
    pub fn is_consequence(&self) -> bool {
        matches!(self, Self::WithBatch | Self::Engine(engine::Error::Stopped))
    }

    /// For a command whose user has another way of saying where a missing thing is.
    pub fn with_hint(self, hint: &'static str) -> Self {
        match self {
            Self::NotFound { what, tried, .. } => Self::NotFound { what, tried, hint },
            other => other,
        }
    }

    /// A command ran and failed, so that another way of building the same thing may still work.
    pub fn is_command_failure(&self) -> bool {
        use engine::Error::{Failed, OutOfMemory};
        match self {
            Self::Engine(Failed { log, .. }) => !log.contains(engine::DISK_IS_FULL),
            Self::Engine(OutOfMemory { .. }) | Self::Prefetch { .. } => true,
            _ => false,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        std::io::Error::from(error).into()
    }
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| format!("  {}", path.display())).collect::<Vec<_>>().join("\n")
}
