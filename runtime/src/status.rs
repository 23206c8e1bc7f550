//! A socket in the run's folder, on which its supervisor tells its owner the latest measures.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::disk::Files;
use crate::{Measures, layout};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(2));

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn at_socket<T>(files: &Files, act: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(files.path(layout::STATE))?;
    act(&format!("/proc/self/fd/{}/status", folder.as_raw_fd()))
}

pub(crate) struct Status(UnixListener);

impl Status {
    pub fn open(files: &Files) -> io::Result<Self> {
        at_socket(files, |path| {
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true).map(|()| Self(listener))
        })
    }

    /// Answers a caller, if there is one, and does not wait for it.
    pub fn answer(&self, measures: &Measures) {
        if let Ok((mut caller, _)) = self.0.accept() {
            let answer = serde_json::to_vec(measures).unwrap_or_default();
            std::thread::spawn(move || caller.set_write_timeout(PATIENCE).and_then(|()| caller.write_all(&answer)));
        }
    }
}

pub(crate) fn ask(files: &Files) -> Option<Measures> {
    let stream = at_socket(files, |path| UnixStream::connect(path)).ok()?;
    stream.set_read_timeout(PATIENCE).ok()?;
    serde_json::from_reader(io::BufReader::new(stream)).ok()
}
