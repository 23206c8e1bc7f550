//! Writes what Compose, Kubernetes, systemd or Home Assistant needs to run the hosts of a pipeline.
//!
//! On every target a host works in [`WORK`], which holds the pipeline's files and outlasts restarts. Plans can name a
//! file by its whole path, so this lets hosts on different targets agree on the plan.

mod bundle;
pub mod compose;
mod folder;
pub mod home_assistant;
pub mod kubernetes;
pub mod mosquitto;
mod service;
pub mod systemd;

use std::io;
use std::path::{Path, PathBuf};

pub use bundle::Bundle;
use folder::File;
pub use folder::Folder;
pub use service::{Deployment, Links, Service};

const WORK: &str = "/srv/mlflow-iot";
/// The run's folder, inside [`WORK`].
const RUN: &str = "run";
/// The image's user and group.
const USER: u32 = 65532;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const BANNER: &str = "# Written by `mlflow-iot deploy`, which replaces it each time.";

/// The release workflow names the image that it publishes.
pub const IMAGE: &str = match option_env!("MLFLOW_IOT_IMAGE") {
    Some(image) if !image.is_empty() => image,
    _ => concat!("mlflow-iot:", env!("CARGO_PKG_VERSION")),
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Pipeline(flow::plan::Problems),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(reason.into()))
}

/// A text in double quotes, with a backslash before each of the `special` letters.
fn quoted(text: &str, special: &str) -> String {
    let escaped = text.chars().flat_map(|letter| special.contains(letter).then_some('\\').into_iter().chain([letter]));
    format!("\"{}\"", escaped.collect::<String>())
}
