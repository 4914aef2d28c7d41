//! What a server is asked before it is used: who it is, and whether it lets us do our work.

use std::collections::HashMap;
use std::time::Instant;

use redis::{InfoDict, Value};

use super::deployment::Deployment;
use super::dial::Connection;
use super::error::{LinkError, classify};
use super::server_clock::Sample;
use crate::config::redis_target::Form;
use crate::error::RedisFault;

/// Runs each command that the cache uses, on `KEYS[1]` and the channels in `ARGV`.
const PROBE: &str = include_str!("probe.lua");

/// Differs for each start of a server. An ACL may withhold it.
pub(super) async fn run_id(connection: &mut Connection) -> Result<Option<String>, LinkError> {
    match connection.call(redis::cmd("INFO").arg("server")).await? {
        Value::ServerError(error) if classify(&error) == RedisFault::Down => {
            Err(LinkError::answered("INFO", &error))
        }
        reply => Ok(redis::from_redis_value(reply).ok().and_then(|it: InfoDict| it.get("run_id"))),
    }
}

/// What a server is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

/// Its mode, and whether it is a master. No ACL withholds `HELLO`.
pub(super) async fn hello(connection: &mut Connection) -> Result<(Mode, bool), LinkError> {
    let hello: HashMap<String, Value> = connection.ask("HELLO", &redis::cmd("HELLO")).await?;
    let says = |field, text: &str| hello.get(field) == Some(&Value::BulkString(text.into()));
    let mode = if says("mode", "sentinel") {
        Mode::Sentinel
    } else if says("mode", "cluster") {
        Mode::Cluster
    } else {
        Mode::Standalone
    };
    Ok((mode, !says("role", "replica")))
}

pub(super) async fn is_master(connection: &mut Connection, form: &Form) -> Result<bool, LinkError> {
    match (hello(connection).await?, form) {
        ((Mode::Sentinel, _), _) => Err(LinkError::refused(
            "it is a sentinel; write `{ sentinel = [URL, ...], master = NAME }`",
        )),
        ((Mode::Cluster, _), Form::Server) => {
            Err(LinkError::refused("it is a cluster node; write `{ cluster = [URL, ...] }`"))
        }
        ((_, is_master), _) => Ok(is_master),
    }
}

pub(super) async fn time(connection: &mut Connection) -> Result<Sample, LinkError> {
    let sent = Instant::now();
    let (seconds, micros): (u64, u64) = connection.ask("TIME", &redis::cmd("TIME")).await?;
    let unix_micros = seconds.saturating_mul(1_000_000).saturating_add(micros);
    Ok(Sample { sent, received: Instant::now(), unix_micros })
}

/// Why a replica is of no use. One that refuses writes may be between two masters.
pub(super) async fn as_replica(connection: &mut Connection, of: &Deployment) -> LinkError {
    let cause = "it is a replica, and so read-only to the cache";
    if of.form == Form::Server && of.status.is_opening() && probe(connection, of).await.is_ok() {
        return LinkError::refused(cause);
    }
    LinkError::unreachable(cause)
}

/// Tries the permissions, and that the server takes writes.
pub(super) async fn probe(connection: &mut Connection, of: &Deployment) -> Result<(), LinkError> {
    let Some(key) = &of.settings.probe_key else { return Ok(()) };
    // A fleet that publishes on each reconnection would flood itself.
    let channels = if of.status.is_opening() { &of.settings.channels[..] } else { &[] };
    let eval = redis::cmd("EVAL").arg(PROBE).arg(1).arg(key).arg(channels).take();
    let by_digest = redis::cmd("EVALSHA").arg("0".repeat(40)).arg(1).arg(key).take();
    // Redis 6.2 lets a script write although `min-replicas-to-write` forbids it.
    let write = redis::cmd("DEL").arg(key).take();
    for (name, command) in [("EVAL", eval), ("EVALSHA", by_digest), ("DEL", write)] {
        let Value::ServerError(error) = connection.call(&command).await? else { continue };
        match (error.code(), classify(&error), &of.form) {
            // A full server still serves reads and invalidations; in a cluster, the key's own
            // shard does the probing.
            ("NOSCRIPT", ..)
            | (_, RedisFault::Full, _)
            | ("MOVED" | "ASK" | "CLUSTERDOWN", _, Form::Cluster) => continue,
            _ => {}
        }
        let inner = error.details().and_then(|it| it.strip_suffix(')')?.rsplit_once("(in "));
        let step = inner.map_or_else(|| name.into(), |(_, inner)| format!("{inner} in a script"));
        return Err(LinkError::answered(&format!("{step} on keys like `{key}`"), &error));
    }
    Ok(())
}
