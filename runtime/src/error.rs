use std::io;
use std::path::{Path, PathBuf};

/// Why a run, or one of its processes, could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk is full at {}; make room and run the same command again to continue", .0.display())]
    DiskFull(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Content { path: PathBuf, cause: flow::Error },
    /// The run was asked for in a way that cannot work.
    #[error("{0}")]
    Refused(String),
    /// The hub does not admit this host.
    #[error("refused, since {reason}")]
    Unwelcome { reason: String, was_member: bool },
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Stage(#[from] flow::Error),
}

impl Error {
    pub fn file(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull(path.into()),
            _ => Self::File { path: path.into(), cause },
        }
    }

    pub fn failed(message: impl std::fmt::Display) -> Self {
        Self::Failed(message.to_string())
    }

    /// Whether a restart would meet the same trouble, so that the run should stop at once.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::DiskFull(_) | Self::File { .. } | Self::Content { .. } | Self::Refused(_))
            || matches!(self, Self::Stage(flow::Error::Refused(_)))
    }
}
