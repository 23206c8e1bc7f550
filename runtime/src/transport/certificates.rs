//! What hosts know each other by: an authority of the pipeline's own, and a certificate from it for each host.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use connectors::cryptography;
use flow::plan::Host;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use super::keys::write_private;
use crate::Error;

pub const AUTHORITY: &str = "authority.pem";
pub const AUTHORITY_KEY: &str = "authority.key";
pub const CERTIFICATE: &str = "certificate.pem";
pub const KEY: &str = "key.pem";

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 30 * 365;
const HOST_DAYS: u32 = 5 * 365;
/// A certificate with fewer days left than this is made again.
const RENEWAL_DAYS: u32 = 180;
const REMEDY: &str = "`mlflow-iot deploy` makes a new one";

fn params(name: &str, names: Vec<String>, days: u32) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names).map_err(Error::failed)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // From the day before, for clocks that differ.
    (params.not_before, params.not_after) = ((SystemTime::now() - DAY).into(), (SystemTime::now() + days * DAY).into());
    Ok(params)
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|cause| Error::file(path, cause))
}

fn create_private(folder: &Path) -> Result<(), Error> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| Error::file(folder, cause))
}

/// Gives each host a folder of [`Credentials`] inside `folder`, and returns the names of those that got new ones.
/// An authority that is there already is used, and so is each certificate that still serves.
pub fn issue(folder: &Path, hosts: &[Host]) -> Result<Vec<String>, Error> {
    let (authority, authority_key) = (folder.join(AUTHORITY), folder.join(AUTHORITY_KEY));
    create_private(folder)?;
    if !authority.exists() {
        let (mut params, key) =
            (params("mlflow-iot hosts", Vec::new(), AUTHORITY_DAYS)?, KeyPair::generate().map_err(Error::failed)?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        write_private(&authority_key, &key.serialize_pem())?;
        write_private(&authority, &params.self_signed(&key).map_err(Error::failed)?.pem())?;
    }
    let (authority, mut issued) = (read(&authority)?, Vec::new());
    for host in hosts {
        let own = Credentials(folder.join(&host.name));
        let is_ours = read(&own.authority()).is_ok_and(|known| known == authority);
        if is_ours && own.check_at(host, SystemTime::now() + RENEWAL_DAYS * DAY).is_ok() {
            continue;
        }
        let signer =
            KeyPair::from_pem(&read(&authority_key)?).and_then(|key| Issuer::from_ca_cert_pem(&authority, key));
        let signer =
            signer.map_err(|cause| Error::failed(format!("cannot use {}: {cause}", authority_key.display())))?;
        // A host's own processes reach it over loopback.
        let names = host.place().map_or(Vec::new(), |(name, _)| vec![name.into(), "127.0.0.1".into()]);
        let (mut params, key) = (params(&host.name, names, HOST_DAYS)?, KeyPair::generate().map_err(Error::failed)?);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.extended_key_usages.extend(host.address.as_ref().map(|_| ExtendedKeyUsagePurpose::ServerAuth));
        create_private(&own.0)?;
        write_private(&own.key(), &key.serialize_pem())?;
        write_private(&own.certificate(), &params.signed_by(&key, &signer).map_err(Error::failed)?.pem())?;
        write_private(&own.authority(), &authority)?;
        issued.push(host.name.clone());
    }
    Ok(issued)
}

/// The host to which a certificate was issued.
pub(super) fn owner(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    certificate.subject().iter_common_name().next()?.as_str().ok().map(String::from)
}

/// The folder with one host's certificate, its key, and the authority that it trusts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials(pub PathBuf);

fn load<T: PemObject>(path: &Path) -> Result<T, Error> {
    T::from_pem_file(path).map_err(|cause| Error::Refused(format!("cannot read {}: {cause}; {REMEDY}", path.display())))
}

impl Credentials {
    pub fn authority(&self) -> PathBuf {
        self.0.join(AUTHORITY)
    }

    pub fn certificate(&self) -> PathBuf {
        self.0.join(CERTIFICATE)
    }

    pub fn key(&self) -> PathBuf {
        self.0.join(KEY)
    }

    /// Makes sure that they are this host's, and have not expired.
    pub fn check(&self, host: &Host) -> Result<(), Error> {
        self.check_at(host, SystemTime::now())
    }

    fn check_at(&self, host: &Host, time: SystemTime) -> Result<(), Error> {
        let (path, name) = (self.certificate(), &host.name);
        let refuse = |what: String| Error::Refused(format!("the certificate {} {what}", path.display()));
        let der: CertificateDer = load(&path)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).map_err(|_| refuse("is damaged".into()))?;
        let is_named = |(address, _): (&str, u16)| {
            let (parsed, address) = (rustls::server::ParsedCertificate::try_from(&der), address.try_into());
            parsed
                .ok()
                .zip(address.ok())
                .is_some_and(|(own, name)| rustls::client::verify_server_name(&own, &name).is_ok())
        };
        match (owner(&der).unwrap_or_default(), parsed.validity().not_after) {
            (owner, _) if owner != *name => Err(refuse(format!("belongs to `{owner}`, not to `{name}`"))),
            (_, end) if end.to_datetime() < time => Err(refuse(format!("of `{name}` expired on {end}; {REMEDY}"))),
            _ if !host.place().is_none_or(is_named) => {
                Err(refuse(format!("is not for {}; {REMEDY}", host.address.as_deref().unwrap_or_default())))
            }
            _ => self.client().map(drop),
        }
    }

    fn parts(&self) -> Result<(Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let mut roots = RootCertStore::empty();
        roots.add(load(&self.authority())?).map_err(|cause| self.unusable(cause))?;
        Ok((roots.into(), vec![load(&self.certificate())?], load(&self.key())?))
    }

    fn unusable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Refused(format!("cannot use the certificates in {}: {cause}", self.0.display()))
    }

    pub(super) fn client(&self) -> Result<ClientConfig, Error> {
        let (roots, chain, key) = self.parts()?;
        let config = ClientConfig::builder_with_provider(cryptography().into()).with_protocol_versions(&[&TLS13]);
        let config = config.and_then(|config| config.with_root_certificates(roots).with_client_auth_cert(chain, key));
        config.map_err(|cause| self.unusable(cause))
    }

    pub(super) fn server(&self) -> Result<ServerConfig, Error> {
        let (roots, chain, key) = self.parts()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, cryptography().into()).build();
        let verifier = verifier.map_err(|cause| self.unusable(cause))?;
        let config = ServerConfig::builder_with_provider(cryptography().into()).with_protocol_versions(&[&TLS13]);
        let config = config.and_then(|own| own.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        config.map_err(|cause| self.unusable(cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_or_no_longer_serves_is_issued() {
        let folder = tempfile::tempdir().unwrap();
        let host = |name: &str, address: Option<&str>| Host {
            name: name.into(),
            address: address.map(String::from),
            ..Host::default()
        };
        let first = [host("cloud", Some("a.example:1")), host("home", None)];
        assert_eq!(issue(folder.path(), &first).unwrap(), ["cloud", "home"]);
        let moved = [host("cloud", Some("[fd00::1]:1")), host("home", None), host("new", None)];
        assert_eq!(issue(folder.path(), &moved).unwrap(), ["cloud", "new"]);
        assert!(issue(folder.path(), &moved).unwrap().is_empty());

        let home = Credentials(folder.path().join("home"));
        assert!(home.check(&moved[2]).unwrap_err().to_string().contains("belongs to `home`, not to `new`"));
        let late = home.check_at(&moved[1], SystemTime::now() + (HOST_DAYS + 1) * DAY);
        assert!(late.unwrap_err().to_string().contains("of `home` expired on"));
    }
}
