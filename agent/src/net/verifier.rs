//! Verifies a server's certificate, which may be self-signed if it is itself trusted.
//!
//! `openssl req -x509` marks such a certificate as a CA's. OpenSSL and Go accept that from a server, and WebPKI's rules
//! do not.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};

use super::tls;

#[derive(Debug)]
pub struct Verifier {
    webpki: Arc<dyn ServerCertVerifier>,
    /// `None` for the system's, which are too many to keep.
    trusted: Option<Vec<CertificateDer<'static>>>,
}

impl Verifier {
    /// Trusts the certificates in `file`, or without one the system's.
    pub fn new(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            let system = rustls_platform_verifier::Verifier::new(tls::provider());
            return Ok(Self {
                webpki: Arc::new(system.context("cannot read the system's certificates")?),
                trusted: None,
            });
        };
        let (trusted, mut roots) = (tls::certificates(file)?, RootCertStore::empty());
        let added = trusted.iter().try_for_each(|certificate| roots.add(certificate.clone()));
        added.with_context(|| format!("cannot trust {}", file.display()))?;
        let webpki = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), tls::provider()).build()?;
        Ok(Self { webpki, trusted: Some(trusted) })
    }

    fn trusts(&self, certificate: &CertificateDer<'_>) -> bool {
        match &self.trusted {
            Some(trusted) => trusted.contains(certificate),
            None => rustls_native_certs::load_native_certs().certs.contains(certificate),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.webpki.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked before this error can arise, and the name after it.
            Err(Error::InvalidCertificate(CertificateError::Other(OtherError(why))))
                if why.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !self.trusts(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}
