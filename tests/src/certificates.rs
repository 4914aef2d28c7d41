//! A private certificate authority, with one server and one client.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// PEM files in a temporary directory. The server's certificate has one name.
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes a new authority, for a server at `127.0.0.1`.
    #[must_use]
    pub fn generate() -> Self {
        Self::for_name("127.0.0.1")
    }

    /// A server that is its own authority and has no name, as `openssl req -x509` makes one.
    #[must_use]
    pub fn self_signed(last_year: i32) -> Self {
        let (made, key) = (Self::generate(), KeyPair::generate().expect("a key"));
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 12, 31);
        let pem = params.self_signed(&key).expect("a signature").pem();
        for (name, pem) in
            [("ca.pem", &pem), ("server.pem", &pem), ("server.key", &key.serialize_pem())]
        {
            fs::write(made.file(name), pem).expect("a writable directory");
        }
        made
    }

    /// Makes a new authority, for a server of this name.
    #[must_use]
    pub fn for_name(host: &str) -> Self {
        let made = Self(TempDir::with_prefix("certificates-").expect("a temporary directory"));
        let write =
            |name: &str, pem| fs::write(made.file(name), pem).expect("a writable directory");
        let subject = |name: &str| {
            let mut params = CertificateParams::new([host.into()]).expect("a valid name");
            params.distinguished_name.push(DnType::CommonName, name);
            (params, KeyPair::generate().expect("a key"))
        };
        let (mut params, key) = subject("test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, key).expect("a signature");
        write("ca.pem", authority.pem());
        for name in ["server", "client"] {
            let (params, key) = subject(name);
            let certificate = params.signed_by(&key, &authority).expect("a signature");
            write(&format!("{name}.pem"), certificate.pem());
            write(&format!("{name}.key"), key.serialize_pem());
        }
        made
    }

    /// One of `ca.pem`, `client.pem`, `client.key`, `server.pem` and `server.key`.
    #[must_use]
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn server_lines(&self) -> String {
        [("ca-cert", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")]
            .map(|(setting, name)| format!("tls-{setting}-file \"{}\"", self.file(name).display()))
            .join("\n")
    }
}
