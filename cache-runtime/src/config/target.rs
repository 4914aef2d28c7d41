//! Where Redis is, and how to log in to it.

use std::fmt;
use std::path::PathBuf;

use redis::{ConnectionAddr, IntoConnectionInfo};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::Error;

/// A Redis deployment: one server, a cluster, or a master that sentinels watch.
///
/// A URL converts into one: `redis://user:password@host:6379/0`, `rediss://...` for TLS, or
/// `unix:///run/redis.sock?db=0`. In a configuration file it is a URL or a table:
///
/// ```toml
/// redis = { url = "rediss://cache.internal", ca_file = "ca.pem", password = "..." }
/// # redis = { cluster = ["redis://a:7000", "redis://b:7000"] }
/// # redis = { sentinel = ["redis://a:26379"], master = "cache" }
/// ```
///
/// Its `Debug` output shows addresses and no credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisTarget {
    pub(crate) form: Form,
    pub(crate) tls: TlsFiles,
    urls: Vec<String>,
    username: Option<String>,
    password: Option<String>,
    database: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Server,
    Cluster,
    Sentinel { master: String },
}

/// PEM files.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    pub(crate) ca: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

/// One server, with what it takes to log in there.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) location: Location,
    pub(crate) transport: Transport,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) database: i64,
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
    /// Each URL holds its sentinel's credentials. The master gets those of the first URL, unless
    /// [`password`](Self::password) is set.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item = impl Into<String>>,
        master: impl Into<String>,
    ) -> Self {
        Self::new(Form::Sentinel { master: master.into() }, sentinels)
    }

    fn new(form: Form, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        let tls = TlsFiles::default();
        Self { form, tls, urls, username: None, password: None, database: None }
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
        self.password = Some(password.into());
        self
    }

    /// The database number, in place of the URL's.
    #[must_use]
    pub fn database_number(mut self, database: u32) -> Self {
        self.database = Some(database);
        self
    }

    /// Trusts the authorities in this PEM file, and not the system's.
    #[must_use]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(path.into());
        self
    }

    /// Presents the certificate chain and the private key in these PEM files.
    #[must_use]
    pub fn client_certificate(
        mut self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls.cert = Some(cert_file.into());
        self.tls.key = Some(key_file.into());
        self
    }

    pub(crate) fn database(&self) -> i64 {
        let first = self.urls.first().and_then(|url| Endpoint::parse(url).ok());
        first.map_or(0, |first| self.data_login(&first).database)
    }

    /// The login for the servers that hold the data, given the first URL.
    pub(crate) fn data_login(&self, first: &Endpoint) -> Endpoint {
        let mut login = first.clone();
        if self.password.is_some() {
            login.password.clone_from(&self.password);
            if matches!(self.form, Form::Sentinel { .. }) {
                login.username = None;
            }
        }
        login.username = self.username.clone().or(login.username);
        login.database = self.database.map_or(login.database, i64::from);
        login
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
        let login = self.data_login(first);
        let over_unix = endpoints.iter().any(|each| matches!(each.location, Location::Unix(_)));
        Some(match &self.form {
            Form::Cluster if !cfg!(feature = "cluster") => {
                "a cluster needs the Cargo feature `cluster` of cache-runtime"
            }
            Form::Sentinel { .. } if !cfg!(feature = "sentinel") => {
                "sentinels need the Cargo feature `sentinel` of cache-runtime"
            }
            Form::Cluster if login.database != 0 => "a cluster has only database 0",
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
            _ if first.transport == Transport::Plain && self.tls != TlsFiles::default() => {
                "certificate files are set, but the URL does not start with rediss://"
            }
            _ if self.tls.cert.is_some() != self.tls.key.is_some() => {
                "`cert_file` and `key_file` go together"
            }
            _ if login.username.is_some() && login.password.is_none() => {
                "a user name is given without a password; write redis://:PASSWORD@host or \
                 redis://USER:PASSWORD@host"
            }
            _ => return None,
        })
    }
}

impl Endpoint {
    /// The problems never quote the URL, which may hold a password.
    fn parse(text: &str) -> Result<Self, String> {
        const ESCAPE: &str = "percent-encode any `/`, `?`, `#` or `@` in the password";
        let mut url = redis::parse_redis_url(text).ok_or_else(|| {
            format!(
                "not a Redis URL; write redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH, \
                 and {ESCAPE}"
            )
        })?;
        let options: &[&str] =
            if url.scheme().ends_with("unix") { &["db", "user", "pass"] } else { &[] };
        let unknown = |name: &str| name != "protocol" && !options.contains(&name);
        if url.fragment().is_some() || url.query_pairs().any(|(name, _)| unknown(&name)) {
            return Err(format!("the URL has an unknown option after `?` or `#`; {ESCAPE}"));
        }
        // The `redis` crate parses rediss:// only when its own TLS stack is compiled in.
        let secure =
            matches!(url.scheme(), "rediss" | "valkeys") && url.set_scheme("redis").is_ok();
        let info = url.into_connection_info().map_err(|error| {
            let text = error.to_string();
            format!("bad Redis URL: {}", text.split([':', '-']).next().unwrap_or_default().trim())
        })?;
        let login = info.redis_settings();
        if login.db() < 0 {
            return Err("the database number is negative".into());
        }
        Ok(Self {
            location: match info.addr() {
                ConnectionAddr::Tcp(host, port) => {
                    Location::Tcp { host: host.clone(), port: *port }
                }
                ConnectionAddr::Unix(path) => Location::Unix(path.clone()),
                _ => return Err("this kind of Redis URL is not supported".into()),
            },
            transport: if secure { Transport::Tls } else { Transport::Plain },
            username: login.username().map(Into::into),
            password: login.password().map(Into::into),
            database: login.db(),
        })
    }
}

impl Location {
    /// The address that the server here gave as `host` and `port`. No host means its own.
    pub(crate) fn neighbour(&self, host: &str, port: u16) -> Option<Self> {
        let Self::Tcp { host: own, .. } = self else { return None };
        let host = if matches!(host, "" | "?") { own } else { host.trim_matches(['[', ']']) };
        Some(Self::Tcp { host: host.into(), port })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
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

/// The table form, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    url: Option<String>,
    cluster: Option<Urls>,
    sentinel: Option<Urls>,
    master: Option<String>,
    username: Option<String>,
    password: Option<Password>,
    database: Option<u32>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

// Untagged, because serde's own type errors quote the offending value.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of Redis URLs")]
enum Urls {
    List(Vec<String>),
    /// Separated by commas, as an environment variable would hold them.
    Text(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the password as a string")]
enum Password {
    Text(String),
}

impl Urls {
    fn into_list(self) -> Vec<String> {
        match self {
            Self::List(urls) => urls,
            Self::Text(text) => text.split(',').map(|url| url.trim().into()).collect(),
        }
    }
}

impl Written {
    fn into_target(self) -> Result<RedisTarget, &'static str> {
        let (form, urls) = match (self.url, self.cluster, self.sentinel, self.master) {
            (Some(url), None, None, None) => (Form::Server, vec![url]),
            (None, Some(nodes), None, None) => (Form::Cluster, nodes.into_list()),
            (None, None, Some(urls), Some(master)) => (Form::Sentinel { master }, urls.into_list()),
            (None, None, Some(_), None) => return Err("`sentinel` needs `master`, its name"),
            (_, _, None, Some(_)) => return Err("`master` goes only with `sentinel`"),
            _ => return Err("give exactly one of `url`, `cluster` and `sentinel`"),
        };
        Ok(RedisTarget {
            form,
            tls: TlsFiles { ca: self.ca_file, cert: self.cert_file, key: self.key_file },
            urls,
            username: self.username,
            password: self.password.map(|Password::Text(text)| text),
            database: self.database,
        })
    }
}

impl<'de> Deserialize<'de> for RedisTarget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct UrlOrTable;

        impl<'de> Visitor<'de> for UrlOrTable {
            type Value = RedisTarget;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a Redis URL, or a table with `url`, `cluster` or `sentinel`")
            }

            fn visit_str<E: de::Error>(self, url: &str) -> Result<RedisTarget, E> {
                Ok(url.into())
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<RedisTarget, M::Error> {
                let table = Written::deserialize(de::value::MapAccessDeserializer::new(map))?;
                table.into_target().map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_any(UrlOrTable)
    }
}
