//! Certificates, for the server's two ports and for the command line's client.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use marginalia_base::{Code, Error, Result};
use pgwire::tokio::TlsAcceptor;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// SCRAM binds a login to it.
    pub certificate_pem: Vec<u8>,
}

impl Tls {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let private_key = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable(certificate))?
            .with_no_client_auth()
            .with_single_cert(certificates(certificate)?, private_key)
            .map_err(unusable(certificate))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"postgresql".to_vec()];
        let certificate_pem = std::fs::read(certificate).map_err(unusable(certificate))?;
        Ok(Tls { acceptor: Arc::new(config).into(), certificate_pem })
    }
}

/// A client's configuration that trusts the certificates in this file and no others.
pub fn trusting(authority: &Path) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authority)? {
        roots.add(certificate).map_err(unusable(authority))?;
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(Arc::new(builder.map_err(unusable(authority))?.with_root_certificates(roots).with_no_client_auth()))
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but SCRAM and the HTTP client use it already")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(unusable(file))
}

fn unusable<E: Display>(file: &Path) -> impl Fn(E) -> Error {
    move |error| Code::INVALID_PARAMETER_VALUE.error(format!("cannot use {} for TLS: {error}", file.display()))
}
