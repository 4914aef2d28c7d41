//! The settings file.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, anyhow};
use cache_runtime::Config;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub clients: Clients,
    pub cache: Config,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clients {
    pub requests_per_minute: u32,
    #[serde(default)]
    pub allow: Vec<IpAddr>,
}

impl Settings {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        toml::from_str(&text).map_err(|error| {
            // The error's own text quotes the line, which may hold Redis's password.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("{name}, line {}: {}", before.split('\n').count(), error.message())
        })
    }
}
