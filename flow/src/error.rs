/// Why a stage, a source or a decoder could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message is complete and meant for the user.
    #[error("{0}")]
    Failed(String),
    /// An outside system does not fit the settings, which a restart would not change.
    #[error("{0}")]
    Refused(String),
    /// An outside system is down for now, so the call is to be made again.
    #[error("{0}")]
    Unavailable(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it ends too early")]
    Truncated,
    #[error("it has format version {found}, and this build reads up to {known}; upgrade mlflow-iot")]
    Newer { found: u16, known: u16 },
}

impl Error {
    pub fn failed(message: impl std::fmt::Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub fn unavailable(message: impl std::fmt::Display) -> Self {
        Self::Unavailable(message.to_string())
    }

    /// Says in which stage it happened.
    pub fn in_stage(self, stage: &str) -> Self {
        let named = if matches!(self, Self::Refused(_)) { Self::Refused } else { Self::Failed };
        named(format!("stage `{stage}`: {self}"))
    }

    pub fn damaged(reason: impl std::fmt::Display) -> Self {
        Self::Damaged(reason.to_string())
    }
}

impl<A, B> From<postcard::SerializerError<A, B>> for Error {
    fn from(error: postcard::SerializerError<A, B>) -> Self {
        Self::failed(error)
    }
}

impl<A, B> From<postcard::DeserializerError<A, B>> for Error {
    fn from(error: postcard::DeserializerError<A, B>) -> Self {
        Self::damaged(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}
