//! What a run's processes know each other by. It is new at each start, and only its owner can read it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Keys {
    /// Holds `user:password`.
    pub secret: PathBuf,
    /// With TLS, a self-signed certificate for loopback and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// 128 random bits in hexadecimal.
pub(crate) fn random_name() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::failed)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

pub(super) fn write_private(path: &Path, content: &str) -> Result<(), Error> {
    let _ = fs::remove_file(path);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes())).map_err(|cause| Error::file(path, cause))
}

impl Keys {
    pub fn write(folder: &Path, tls: bool) -> Result<Self, Error> {
        let private = |name: &str, content: String| {
            let path = folder.join(name);
            write_private(&path, &content).map(|()| path)
        };
        let identity = || {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).map_err(Error::failed)?;
            Ok::<_, Error>((
                private(".certificate", made.cert.pem())?,
                private(".key", made.signing_key.serialize_pem())?,
            ))
        };
        Ok(Self {
            secret: private(".secret", format!("run:{}", random_name()?))?,
            identity: tls.then(identity).transpose()?,
        })
    }

    pub fn user_and_password(&self) -> Result<(String, String), Error> {
        let text = fs::read_to_string(&self.secret).map_err(|cause| Error::file(&self.secret, cause))?;
        let (user, password) = text.split_once(':').ok_or_else(|| Error::failed("the run's secret is damaged"))?;
        Ok((user.into(), password.into()))
    }
}
