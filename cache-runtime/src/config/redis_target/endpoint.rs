//! One server's address, read from a URL.

use std::fmt;
use std::path::PathBuf;

use redis::{ConnectionAddr, IntoConnectionInfo};

use super::login::{Login, Secret};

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
    pub(crate) login: Login,
    pub(crate) database: i64,
}

impl Endpoint {
    /// The problems never quote the URL, which may hold a password.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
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
        if url.host_str().is_some_and(|host| host.contains(',')) {
            return Err(
                "the host has a comma; in a list, write each URL whole, with its scheme".into()
            );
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
            login: Login {
                username: login.username().map(Into::into),
                secret: login.password().map(|text| Secret::Text(text.into())),
                is_guess: false,
            },
            database: login.db(),
        })
    }

    /// Without the login and the database.
    pub(super) fn public_url(&self) -> String {
        let scheme = match (&self.location, self.transport) {
            (Location::Unix(_), _) => "unix",
            (_, Transport::Plain) => "redis",
            (_, Transport::Tls) => "rediss",
        };
        format!("{scheme}://{}", self.location)
    }
}

impl Location {
    /// The address that the server here gave as `host` and `port`. No host means its own, and
    /// `?` one that it does not know.
    pub(crate) fn neighbour(&self, host: &str, port: u16) -> Option<Self> {
        let Self::Tcp { host: own, .. } = self else { return None };
        let host = if host.is_empty() { own } else { host.trim_matches(['[', ']']) };
        (host != "?").then(|| Self::Tcp { host: host.into(), port })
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
