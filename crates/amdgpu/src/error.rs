//! The crate's one error type.

use std::path::PathBuf;

use crate::Target;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is complete: none has a source that must be printed after it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("unknown GPU target `{name}`; did you mean `{suggestion}`?")]
    UnknownTarget { name: String, suggestion: &'static str },

    #[error("invalid GPU target `{id}`: {reason}")]
    InvalidTarget { id: String, reason: String },

    #[error("the list of GPU targets is empty; name at least one, such as `gfx942`")]
    NoTargets,

    #[error("`{0}` and `{1}` would both match the same GPU; drop one, or set the same features in both")]
    ConflictingTargets(Target, Target),

    #[error("damaged {what}: {reason}; rebuild it or restore it from a good copy")]
    Damaged { what: &'static str, reason: String },

    #[error("prefetch `{label}` in `{function}`: {reason}")]
    Prefetch { function: String, label: String, reason: String },

    /// The input is well formed, but is not of a kind that the operation takes.
    #[error("{0}")]
    Unsupported(String),

    #[error("not a code object, offload bundle, object file, archive, library or program")]
    UnrelatedFile,

    #[error("`{}`{}: {cause}", file.display(), member.as_ref().map_or(String::new(), |name| format!(", member `{name}`")))]
    InFile { file: PathBuf, member: Option<String>, cause: Box<Error> },

    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn damaged(what: &'static str, reason: impl ToString) -> Self {
        Self::Damaged { what, reason: reason.to_string() }
    }
}
