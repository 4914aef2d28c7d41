//! Where Redis is, and how to log in to it.

mod endpoint;
mod login;
pub(crate) mod written;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use redis::StreamingCredentialsProvider;
use serde::{Deserialize, Serialize};

pub(crate) use self::endpoint::{Endpoint, Location, Transport};
pub(crate) use self::login::{Login, Secret, Supplied, TlsFiles, TlsSettings};
use crate::Error;

/// A Redis deployment: one server, a cluster, or a master that sentinels watch.
///
/// A URL converts into one: `redis://user:password@host:6379/0`, `rediss://...` for TLS, or
/// `unix:///run/redis.sock?db=0`. In a configuration file it is a URL or a table:
///
/// ```toml
/// redis = { url = "rediss://cache.internal", ca_file = "ca.pem", password_file = "/run/secrets/redis" }
/// # redis = { cluster = ["redis://a:7000", "redis://b:7000"] }
/// # redis = { sentinel = ["redis://a:26379"], master = "cache" }
/// ```
///
/// Its `Debug` output shows addresses and no credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisTarget {
    pub(crate) form: Form,
    pub(crate) tls: TlsSettings,
    urls: Vec<String>,
    username: Option<String>,
    secret: Option<Secret>,
    database: Option<u32>,
}

/// A target without its credentials and files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Whereabouts {
    pub(crate) form: Form,
    pub urls: Vec<String>,
    pub(crate) database: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Server,
    Cluster,
    Sentinel { master: String },
}

impl RedisTarget {
    /// One server.
    pub fn url(url: impl Into<String>) -> Self {
        Self::new(Form::Server, [url])
    }

    /// A Redis Cluster, found through any of these nodes. Needs the feature `cluster`.
    ///
    /// The first URL's credentials are used for every node.
    pub fn cluster(nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Form::Cluster, nodes)
    }

    /// The master that these sentinels know as `master`. Needs the feature `sentinel`.
    ///
    /// Each URL holds its sentinel's credentials. Unless the master is given its own, it is tried
    /// with those of the first URL, and then with none.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item = impl Into<String>>,
        master: impl Into<String>,
    ) -> Self {
        Self::new(Form::Sentinel { master: master.into() }, sentinels)
    }

    pub(crate) fn new(form: Form, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        let tls = TlsSettings::default();
        Self { form, tls, urls, username: None, secret: None, database: None }
    }

    /// The ACL user on the servers that hold the data, in place of the URL's.
    #[must_use]
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.username = Some(username.into());
        self
    }

    /// The password on the servers that hold the data, in place of the URL's. It is taken as it
    /// is, without percent-encoding.
    #[must_use]
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.secret = Some(Secret::Text(password.into()));
        self
    }

    /// As [`password`](Self::password), from a file that is read for each new connection. A line
    /// ending does not count.
    #[must_use]
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.secret = Some(Secret::File(path.into()));
        self
    }

    /// Takes the user name and the password from a provider of the `redis` crate, for tokens that
    /// expire. Open connections log in again with each new pair.
    ///
    /// Each connection subscribes anew, and expects the current pair first. The streams are also
    /// polled on the cache's own thread, so they must not block.
    #[must_use]
    pub fn credentials(mut self, provider: impl StreamingCredentialsProvider + 'static) -> Self {
        self.secret = Some(Secret::Provider(Supplied(Arc::new(provider))));
        self
    }

    /// The database number, in place of the URL's.
    #[must_use]
    pub fn database_number(mut self, database: u32) -> Self {
        self.database = Some(database);
        self
    }

    /// Trusts the authorities in this PEM file, and not the system's. A server that presents one of
    /// these certificates itself is trusted under any name.
    #[must_use]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.files.ca = Some(path.into());
        self
    }

    /// Presents the certificate chain and the private key in these PEM files.
    #[must_use]
    pub fn client_certificate(
        mut self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls.files.cert = Some(cert_file.into());
        self.tls.files.key = Some(key_file.into());
        self
    }

    /// The name that every server's certificate must have, in place of the address that is dialled.
    #[must_use]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.server_name = Some(name.into());
        self
    }

    /// Leaves all trust, and any client certificate, to this configuration of [`rustls`](crate::rustls).
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_config(mut self, config: impl Into<Arc<crate::rustls::ClientConfig>>) -> Self {
        self.tls.config = Some(Supplied(config.into()));
        self
    }

    pub(crate) fn whereabouts(&self) -> Whereabouts {
        let endpoints = self.urls.iter().filter_map(|url| Endpoint::parse(url).ok());
        Whereabouts {
            form: self.form.clone(),
            urls: endpoints.map(|endpoint| endpoint.public_url()).collect(),
            database: self.database().try_into().unwrap_or_default(),
        }
    }

    pub(crate) fn database(&self) -> i64 {
        let first = self.urls.first().and_then(|url| Endpoint::parse(url).ok());
        first.map_or(0, |first| self.data_server(&first).database)
    }

    /// A server that holds data, but for its location, given the first URL.
    pub(crate) fn data_server(&self, first: &Endpoint) -> Endpoint {
        let is_sentinel = matches!(self.form, Form::Sentinel { .. });
        let mut login = first.login.clone();
        if self.secret.is_some() {
            login.secret.clone_from(&self.secret);
            login.username.take_if(|_| is_sentinel);
        }
        login.is_guess = is_sentinel && self.secret.is_none() && self.username.is_none();
        login.username = self.username.clone().or(login.username);
        Endpoint {
            login,
            database: self.database.map_or(first.database, i64::from),
            ..first.clone()
        }
    }

    pub(crate) fn validate(&self, setting: &str) -> Result<(), Error> {
        self.endpoints(setting).map(drop)
    }

    /// The URLs, parsed and checked. There is at least one.
    pub(crate) fn endpoints(&self, setting: &str) -> Result<Vec<Endpoint>, Error> {
        let parsed: Result<Vec<_>, _> = self.urls.iter().map(|url| Endpoint::parse(url)).collect();
        parsed
            .and_then(|endpoints| match self.problem(&endpoints) {
                Some(problem) => Err(problem.into()),
                None => Ok(endpoints),
            })
            .map_err(|problem| Error::Config { setting: setting.into(), problem })
    }

    fn problem(&self, endpoints: &[Endpoint]) -> Option<&'static str> {
        let Some(first) = endpoints.first() else {
            return Some("the list of URLs is empty");
        };
        let Endpoint { login, database, .. } = self.data_server(first);
        let files = &self.tls.files;
        let over_unix = endpoints.iter().any(|each| matches!(each.location, Location::Unix(_)));
        Some(match &self.form {
            Form::Cluster if !cfg!(feature = "cluster") => {
                "a cluster needs the Cargo feature `cluster` of cache-runtime"
            }
            Form::Sentinel { .. } if !cfg!(feature = "sentinel") => {
                "sentinels need the Cargo feature `sentinel` of cache-runtime"
            }
            Form::Cluster if database != 0 => "a cluster has only database 0",
            Form::Sentinel { master } if master.is_empty() => "`master` is empty",
            Form::Cluster | Form::Sentinel { .. } if over_unix => {
                "only a single server can be reached through a unix socket"
            }
            _ if endpoints.iter().any(|each| each.transport != first.transport) => {
                "the URLs mix redis:// and rediss://"
            }
            _ if first.transport == Transport::Tls && !cfg!(feature = "tls") => {
                "rediss:// needs the Cargo feature `tls` of cache-runtime"
            }
            _ if first.transport == Transport::Plain && self.tls != TlsSettings::default() => {
                "TLS options are set, but the URL does not start with rediss://"
            }
            #[cfg(feature = "tls")]
            _ if self.tls.config.is_some() && *files != TlsFiles::default() => {
                "`tls_config` replaces the certificate files; give only one of the two"
            }
            _ if files.cert.is_some() != files.key.is_some() => {
                "`cert_file` and `key_file` go together"
            }
            _ if login.username.is_some() && login.secret.is_none() => {
                "a user name is given without a password; write redis://:PASSWORD@host or \
                 redis://USER:PASSWORD@host"
            }
            _ => return None,
        })
    }
}

impl fmt::Debug for RedisTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |url: &String| {
            Endpoint::parse(url).map_or_else(|_| "<invalid>".into(), |at| at.location.to_string())
        };
        f.debug_struct("RedisTarget")
            .field("form", &self.form)
            .field("addresses", &self.urls.iter().map(address).collect::<Vec<_>>())
            .field("database", &self.database())
            .finish_non_exhaustive()
    }
}

impl From<&str> for RedisTarget {
    fn from(url: &str) -> Self {
        Self::url(url)
    }
}

impl From<&String> for RedisTarget {
    fn from(url: &String) -> Self {
        Self::url(url)
    }
}

impl From<String> for RedisTarget {
    fn from(url: String) -> Self {
        Self::url(url)
    }
}
