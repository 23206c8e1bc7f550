//! The settings for TLS in an address, as the databases' own clients spell and mean them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Mode {
    Never,
    IfOffered,
    Always,
    /// The server's certificate must come from a trusted authority.
    Signed,
    /// It must also name the host.
    Named,
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    /// To trust instead of the usual ones.
    pub authority: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Takes its settings out of an address, and gives what remains of that.
    pub fn take(url: &str, folder: &Path) -> Result<(Self, String), String> {
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut authority, mut certificate, mut key, mut others) = (None, None, None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match name.replace(['-', '_'], "").to_lowercase().as_str() {
                "sslmode" => mode = Some(Self::mode(&value)?),
                "sslrootcert" if value == "system" => mode = mode.or(Some(Mode::Named)),
                "sslrootcert" | "sslca" => authority = Some(folder.join(&*value)),
                "sslcert" => certificate = Some(folder.join(&*value)),
                "sslkey" => key = Some(folder.join(&*value)),
                _ => others.push(pair),
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err("a client certificate and its key go together".into());
        }
        let mode = match mode {
            None | Some(Mode::Always) if authority.is_some() => Mode::Signed,
            mode => mode.unwrap_or(Mode::IfOffered),
        };
        let rest = if others.is_empty() { place.into() } else { format!("{place}?{}", others.join("&")) };
        Ok((Self { mode, authority, identity: certificate.zip(key) }, rest))
    }

    fn mode(word: &str) -> Result<Mode, String> {
        Ok(match word.to_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Mode::Never,
            "allow" | "prefer" | "preferred" => Mode::IfOffered,
            "require" | "required" => Mode::Always,
            "verify-ca" => Mode::Signed,
            "verify-full" | "verify-identity" => Mode::Named,
            _ => return Err(format!("`{word}` is none of disable, prefer, require, verify-ca and verify-full")),
        })
    }

    pub fn config(&self) -> Result<ClientConfig, String> {
        let unread = |path: &Path, cause| format!("cannot read {}: {cause}", path.display());
        let certificates = |path: &Path| {
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unread(path, cause))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            _ if self.mode < Mode::Signed => Vec::new(),
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let provider = crate::cryptography();
        let verifier = Verifier { mode: self.mode, roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|cause| cause.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unread(key, cause))?;
        builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|cause| cause.to_string())
    }
}

/// Checks as much as the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: Mode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        between: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= Mode::Signed {
            let (parsed, algorithms) = (certificate.try_into()?, self.algorithms.all);
            rustls::client::verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, between, now, algorithms)?;
            if self.mode == Mode::Named {
                rustls::client::verify_server_name(&parsed, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], by: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signed {
        verify_tls12_signature(text, by, signed, &self.algorithms)
    }

    fn verify_tls13_signature(&self, text: &[u8], by: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signed {
        verify_tls13_signature(text, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
