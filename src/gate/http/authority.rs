//! A certificate authority that only one box trusts. Its key stays on the host.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use crate::error::{Context, Result};
use crate::net::trust::provider;

const FAILED: &str = "cannot make a certificate";

/// In PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    /// Those that it can vouch for. The package gate's has no such limit, since it learns of hosts while programs run.
    names: Vec<String>,
    pub certificate: String,
    key: Zeroizing<String>,
}

fn parameters(names: &[String]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, if names.is_empty() { "Litterbox packages" } else { "Litterbox secrets" });
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let every_address = [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];
    params.name_constraints = (!names.is_empty()).then(|| NameConstraints {
        permitted_subtrees: names.iter().cloned().map(GeneralSubtree::DnsName).collect(),
        excluded_subtrees: every_address.map(GeneralSubtree::IpAddress).into(),
    });
    params
}

impl Authority {
    /// Keeps the earlier key, so that running programs go on trusting the hosts that they knew.
    pub fn for_names(names: Vec<String>, earlier: Option<&Self>) -> Result<Self> {
        let key = earlier.map_or_else(KeyPair::generate, |earlier| KeyPair::from_pem(&earlier.key)).context(FAILED)?;
        let certificate = parameters(&names).self_signed(&key).context(FAILED)?.pem();
        Ok(Self { names, certificate, key: key.serialize_pem().into() })
    }

    /// The server's side of TLS for `name`.
    pub(super) fn acceptor(&self, name: &str, offers_http2: bool) -> Result<TlsAcceptor> {
        let issuer = Issuer::new(parameters(&self.names), KeyPair::from_pem(&self.key).context(FAILED)?);
        let mut params = CertificateParams::new([name.to_owned()]).context(FAILED)?;
        params.distinguished_name.push(DnType::CommonName, "Litterbox gate");
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().context(FAILED)?;
        let chain = vec![params.signed_by(&key, &issuer).context(FAILED)?.der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder.context(FAILED)?.with_no_client_auth().with_single_cert(chain, key).context(FAILED)?;
        config.alpn_protocols =
            ["h2", "http/1.1", "http/1.0"][usize::from(!offers_http2)..].iter().map(|it| (*it).into()).collect();
        Ok(Arc::new(config).into())
    }
}
