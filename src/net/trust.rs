//! The certificates that the host trusts.

use std::path::PathBuf;
use std::sync::Arc;

use base64ct::{Base64, Encoding};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::text;

const MAX_BUNDLE_BYTES: usize = 16 << 20;

// rustls warns that ring has no post-quantum key exchange. Its other provider would be a second crypto library.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn named_bundle() -> Option<PathBuf> {
    std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn source() -> String {
    named_bundle().map_or("the system's store".to_owned(), |path| path.display().to_string())
}

fn certificates() -> Result<Vec<CertificateDer<'static>>> {
    let found = match named_bundle() {
        // The crate would stop at a byte-order mark, and add `SSL_CERT_DIR`.
        Some(path) => {
            let bundle = file::read(&path, MAX_BUNDLE_BYTES)?.unwrap_or_default();
            CertificateDer::pem_slice_iter(text::normalize(&String::from_utf8_lossy(&bundle)).as_bytes())
                .flatten()
                .collect()
        }
        None => rustls_native_certs::load_native_certs().certs,
    };
    if found.is_empty() {
        return Err(Error::new(format!("found no certificate in {}", source()))
            .hint("set SSL_CERT_FILE to a PEM bundle, and start the box again"));
    }
    Ok(found)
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
