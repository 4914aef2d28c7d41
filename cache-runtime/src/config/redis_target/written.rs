//! A target as a configuration file has it.

use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::{Form, RedisTarget, Secret, TlsFiles};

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
    password_file: Option<PathBuf>,
    database: Option<u32>,
    tls_server_name: Option<String>,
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
            Self::Text(text) => split_urls(&text),
        }
    }
}

/// The URLs in a text with commas between them. A password may have a comma too.
#[must_use]
pub fn split_urls(text: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in text.split(',') {
        match urls.last_mut().filter(|_| !piece.contains("://")) {
            Some(url) => url.extend([",", piece]),
            None => urls.push(piece.into()),
        }
    }
    urls.iter().map(|url| url.trim().into()).collect()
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
        let mut target = RedisTarget::new(form, urls);
        target.secret = match (self.password, self.password_file) {
            (Some(_), Some(_)) => return Err("give only one of `password` and `password_file`"),
            (Some(Password::Text(text)), None) => Some(Secret::Text(text)),
            (None, file) => file.map(Secret::File),
        };
        (target.username, target.database) = (self.username, self.database);
        target.tls.files = TlsFiles { ca: self.ca_file, cert: self.cert_file, key: self.key_file };
        target.tls.server_name = self.tls_server_name;
        Ok(target)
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
