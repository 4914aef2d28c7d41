//! TLS through rustls.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::config::target::TlsFiles;

pub(super) struct Tls(TlsConnector);

impl Tls {
    /// The errors never quote a file, which may hold a private key.
    pub(super) fn new(files: &TlsFiles) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.ca {
            Some(path) => certificates("ca_file", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("no usable certificate authority was found; set `ca_file` to one".into());
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let config = match (&files.cert, &files.key) {
            (Some(cert), Some(key)) => {
                let chain = certificates("cert_file", cert)?;
                let key = PrivateKeyDer::from_pem_slice(&read("key_file", key)?).map_err(|_| {
                    format!("`key_file` {} holds no PEM private key", key.display())
                })?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|error| format!("`cert_file` and `key_file` do not work: {error}"))?
            }
            _ => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let handshake = self.0.connect(name, socket).await;
        handshake.map_err(|error| io::Error::new(error.kind(), format!("TLS failed: {error}")))
    }
}

/// The application's provider if it has installed one. Installing ours would take its choice away.
#[allow(deprecated, reason = "the alternative, aws-lc, is a long C build for every user")]
fn provider() -> Arc<crypto::CryptoProvider> {
    let installed = crypto::CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| crypto::ring::default_provider().into())
}

fn read(setting: &str, path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("`{setting}` {}: {error}", path.display()))
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(&read(setting, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("`{setting}` {} holds no PEM certificate", path.display()))
}
