//! Certificates and keys, for the OTLP client and the Prometheus server.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::os::small_file;

pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds far faster")]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(small_file::read(path)?.as_bytes()).collect();
    let all = all.with_context(|| format!("{} is not sound PEM", path.display()))?;
    ensure!(!all.is_empty(), "{} has no certificate in PEM", path.display());
    Ok(all)
}

pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(small_file::read(path)?.as_bytes()).ok();
    key.with_context(|| format!("{} has no private key in PEM, without a password", path.display()))
}
