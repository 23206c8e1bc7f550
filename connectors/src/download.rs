//! Downloads a public data set from its publisher.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use datasets::Dataset;
use flow::Error;
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use zip::ZipArchive;

/// No set is near this size, packed or unpacked.
const MAX_BYTES: u64 = 200 << 20;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

fn is_intact(content: &[u8], checksum: &str) -> bool {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect::<String>() == checksum
}

/// Whether a folder holds all the files of a set, as they were published.
pub fn is_fetched(set: &Dataset, folder: &Path) -> bool {
    let is_there = |(name, checksum): &(&str, &str)| {
        fs::read(folder.join(name)).is_ok_and(|content| is_intact(&content, checksum))
    };
    set.files.iter().all(is_there)
}

fn download(address: &str, progress: &mut dyn FnMut(u64, Option<u64>)) -> Fallible<File> {
    let _ = crate::cryptography().install_default();
    let config = Agent::config_builder()
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_global(Some(Duration::from_secs(600)))
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
    let body = Agent::from(config.build()).get(address).call()?.into_body();
    let (length, mut from) = (body.content_length(), body.into_with_config().limit(MAX_BYTES).reader());
    let (mut archive, mut buffer) = (tempfile::tempfile()?, vec![0; 1 << 16]);
    while let count @ 1.. = from.read(&mut buffer)? {
        archive.write_all(&buffer[..count])?;
        progress(archive.stream_position()?, length);
    }
    Ok(archive)
}

/// Takes only the set's own files from the archive, under their own names, so no name in it is ever a path.
fn unpack(archive: File, set: &Dataset, into: &Path) -> Fallible<()> {
    let mut archive = ZipArchive::new(archive)?;
    for (name, checksum) in set.files {
        let is_it = |at: &usize| {
            archive.by_index(*at).is_ok_and(|file| file.enclosed_name().is_some_and(|path| path.ends_with(name)))
        };
        let found = (0..1000).find(is_it).ok_or_else(|| format!("the archive has no {name}"))?;
        let mut content = Vec::new();
        archive.by_index(found)?.take(MAX_BYTES).read_to_end(&mut content)?;
        if !is_intact(&content, checksum) {
            return Err(format!("{name} does not have its known SHA-256 checksum").into());
        }
        let mut file = File::create(into.join(name))?;
        file.write_all(&content).and_then(|()| file.sync_all())?;
    }
    Ok(())
}

/// The `folder` appears once it is whole and checked. `progress` learns the bytes so far, and of how many.
pub fn fetch(
    set: &Dataset,
    address: &str,
    folder: &Path,
    mut progress: impl FnMut(u64, Option<u64>),
) -> Result<(), Error> {
    let mut attempt = || -> Fallible<()> {
        let (archive, cache) =
            (download(address, &mut progress)?, folder.parent().ok_or(io::Error::other("no cache"))?);
        fs::create_dir_all(cache)?;
        let draft = tempfile::tempdir_in(cache)?;
        unpack(archive, set, draft.path())?;
        Ok(fs::rename(draft.path(), folder)?)
    };
    attempt().map_err(|cause| {
        Error::failed(format!("cannot fetch `{}` from {address}: {cause}. Nothing was kept", set.name))
    })
}
