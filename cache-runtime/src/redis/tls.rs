//! TLS through rustls.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    crypto,
};

use crate::config::redis_target::{TlsFiles, TlsSettings};

pub(super) struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// The errors never quote a file, which may hold a private key.
    pub(super) fn new(settings: &TlsSettings) -> Result<Self, String> {
        let config = match &settings.config {
            Some(supplied) => supplied.0.clone(),
            None => config_from(&settings.files)?.into(),
        };
        let server_name = settings.server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name
            .map_err(|_| "`tls_server_name` must be a host's name, without a scheme or a port")?;
        Ok(Self { connector: config.into(), server_name })
    }

    pub(super) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok);
        let name = name.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        self.connector.connect(name, socket).await.map_err(|error| {
            let remedy = match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(Error::InvalidCertificate(why)) => remedy_for(why),
                _ => "",
            };
            io::Error::new(error.kind(), format!("TLS failed: {error}{remedy}"))
        })
    }
}

fn remedy_for(error: &CertificateError) -> &'static str {
    match error {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "; set `tls_server_name` to a name that it has"
        }
        _ if is_out_of_date(error) => "",
        _ => "; put the server's authority, or its own certificate, in `ca_file`",
    }
}

fn is_out_of_date(error: &CertificateError) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(error, Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
}

fn config_from(files: &TlsFiles) -> Result<ClientConfig, String> {
    let pinned = files.ca.as_ref().map(|path| certificates("ca_file", path)).transpose()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        pinned.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let by_authority = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .map_err(|_| "no usable certificate authority was found; set `ca_file` to one")?;
    let verifier = Verifier { by_authority, pinned: pinned.unwrap_or_default() };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let (Some(cert), Some(key)) = (&files.cert, &files.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificates("cert_file", cert)?;
    let key = PrivateKeyDer::from_pem_slice(&read("key_file", key)?)
        .map_err(|_| format!("`key_file` {} holds no PEM private key", key.display()))?;
    builder
        .with_client_auth_cert(chain, key)
        .map_err(|error| format!("`cert_file` and `key_file` do not work: {error}"))
}

/// Trusts what an authority vouches for, and a pinned certificate while it is in date. Either way
/// the server must prove that it has the key.
#[derive(Debug)]
struct Verifier {
    by_authority: Arc<WebPkiServerVerifier>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The dates are checked before the issuer and the name.
        match self.by_authority.verify_server_cert(own, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(why))
                if self.pinned.contains(own) && !is_out_of_date(&why) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}

/// The application's provider if it has installed one. Installing ours would take its choice away.
#[allow(deprecated, reason = "the alternative, aws-lc, is a long C build for every user")]
fn provider() -> Arc<crypto::CryptoProvider> {
    let installed = crypto::CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| crypto::ring::default_provider().into())
}

fn read(setting: &str, path: &Path) -> Result<Vec<u8>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("`{setting}` {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(&read(setting, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("`{setting}` {} holds no PEM certificate", path.display()))
}
