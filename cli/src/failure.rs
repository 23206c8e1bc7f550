//! How a command ends when it cannot do its job.

use std::fmt::Display;
use std::process::ExitCode;

use flow::plan::Problems;

pub struct Failure {
    message: String,
    status: u8,
}

impl Failure {
    /// A wrong call or pipeline.
    pub fn call(message: impl Display) -> Self {
        Self { message: format!("error: {message}"), status: 2 }
    }

    pub fn run(message: impl Display) -> Self {
        Self { message: format!("error: {message}"), status: 1 }
    }

    /// As is usual for a program that a signal has stopped.
    pub fn interrupted() -> Self {
        Self { message: "Stopped before the end.".into(), status: 130 }
    }

    pub fn show(self) -> ExitCode {
        crate::tell(self.message);
        self.status.into()
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self { message: problems.to_string(), status: 2 }
    }
}

impl From<flow::Error> for Failure {
    fn from(error: flow::Error) -> Self {
        Self::run(error)
    }
}

impl From<runtime::Error> for Failure {
    fn from(error: runtime::Error) -> Self {
        if matches!(error, runtime::Error::Refused(_) | runtime::Error::Unwelcome { .. }) {
            Self::call(error)
        } else {
            Self::run(error)
        }
    }
}
