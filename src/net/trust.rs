//! The certificates that the host trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64ct::{Base64, Encoding};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::protocol::layout::SYSTEM_BUNDLES;
use crate::text;

const MAX_BUNDLE_BYTES: usize = 16 << 20;

// rustls warns that ring has no post-quantum key exchange. Its other provider would be a second crypto library.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn bundle_path() -> PathBuf {
    let system = || SYSTEM_BUNDLES.into_iter().find(|path| Path::new(path).exists()).unwrap_or(SYSTEM_BUNDLES[0]);
    std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map_or_else(|| system().into(), PathBuf::from)
}

fn certificates() -> Result<Vec<CertificateDer<'static>>> {
    let path = bundle_path();
    let bundle = text::normalize(&String::from_utf8_lossy(&file::read(&path, MAX_BUNDLE_BYTES)?.unwrap_or_default()));
    let found: Vec<_> = CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten().collect();
    if found.is_empty() {
        return Err(Error::new(format!("found no certificate in {}", path.display()))
            .hint("set SSL_CERT_FILE to a PEM bundle, and start the box again"));
    }
    Ok(found)
}

pub fn describe() -> Result<String> {
    connector().and(certificates()).map(|all| format!("{} certificates in {}", all.len(), bundle_path().display()))
}

/// Written anew, since the user's file can hold private keys too.
pub fn bundle() -> Result<String> {
    let pem = |certificate: &CertificateDer| {
        let lines: String = certificate.chunks(48).map(|line| Base64::encode_string(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    Ok(certificates()?.iter().map(pem).collect())
}

/// The client's side of TLS.
pub fn connector() -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates()?);
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(Arc::new(builder.context("cannot set up TLS")?.with_root_certificates(roots).with_no_client_auth()).into())
}
