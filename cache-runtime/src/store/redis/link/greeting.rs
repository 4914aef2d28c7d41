//! What a server is asked before it is used: who it is, and whether it lets us do our work.

use std::time::Instant;

use redis::{InfoDict, Value};

use super::LinkSettings;
use super::failure::{Failure, classify};
use super::server_clock::Sample;
use super::wire::Wire;
use crate::RedisFault;
use crate::config::target::Form;

/// Runs each command that the cache uses, on `KEYS[1]` and the channels in `ARGV`.
const PROBE: &str = include_str!("probe.lua");

/// What `INFO` says. An ACL or a proxy may withhold it.
#[derive(Default)]
pub(super) struct Identity {
    /// Differs for each start of a server.
    pub(super) run_id: Option<String>,
    mode: Option<String>,
}

impl Identity {
    pub(super) async fn of(wire: &mut Wire) -> Result<Self, Failure> {
        match wire.call(redis::cmd("INFO").arg("server")).await? {
            Value::ServerError(error) if classify(&error) == RedisFault::Down => {
                Err(Failure::answered("INFO", &error))
            }
            reply => Ok(redis::from_redis_value(reply).map_or_else(
                |_| Self::default(),
                |info: InfoDict| Self {
                    run_id: info.get("run_id"),
                    mode: info.get("redis_mode").or_else(|| info.get("server_mode")),
                },
            )),
        }
    }

    pub(super) fn check(&self, form: &Form) -> Result<(), Failure> {
        match (self.mode.as_deref(), form) {
            (Some("cluster"), Form::Server) => {
                Err(Failure::refused("it is a cluster node; write `{ cluster = [URL, ...] }`"))
            }
            (Some("sentinel"), _) => Err(Failure::refused(
                "it is a sentinel; write `{ sentinel = [URL, ...], master = NAME }`",
            )),
            _ => Ok(()),
        }
    }
}

pub(super) async fn time(wire: &mut Wire) -> Result<Sample, Failure> {
    let sent = Instant::now();
    let (seconds, micros): (u64, u64) = wire.ask("TIME", &redis::cmd("TIME")).await?;
    let unix_micros = seconds.saturating_mul(1_000_000).saturating_add(micros);
    Ok(Sample { sent, received: Instant::now(), unix_micros })
}

/// Tries the permissions, and that the server takes writes.
pub(super) async fn probe(
    wire: &mut Wire,
    settings: &LinkSettings,
    form: &Form,
    channels: &[String],
) -> Result<(), Failure> {
    let key = &settings.probe_key;
    let step = format!("the cache's scripts on keys like `{key}`");
    let eval = redis::cmd("EVAL").arg(PROBE).arg(1).arg(key).arg(channels).take();
    let by_digest = redis::cmd("EVALSHA").arg("0".repeat(40)).arg(0).take();
    for command in [eval, by_digest] {
        let Value::ServerError(error) = wire.call(&command).await? else { continue };
        return Err(match (error.code(), classify(&error), form) {
            // A full server still serves reads and invalidations; in a cluster, the key's own
            // shard does the probing.
            ("NOSCRIPT", ..)
            | (_, RedisFault::Full, _)
            | ("MOVED" | "ASK" | "CLUSTERDOWN", _, Form::Cluster) => continue,
            (_, RedisFault::ReadOnly, Form::Sentinel { .. }) => {
                Failure::unreachable("the master that the sentinels name is read-only")
            }
            (_, RedisFault::ReadOnly, _) => {
                Failure::answered("writing to this read-only server", &error)
            }
            _ => Failure::answered(&step, &error),
        });
    }
    Ok(())
}
