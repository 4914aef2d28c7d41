//! The harness of the black-box suites: real servers, a faulty proxy and child processes.
//!
//! Every server listens on loopback, and dies with its handle or with the test process. The variable
//! `REDIS_SERVER` names the server binary; the default is `redis-server` or `valkey-server`.

#![expect(clippy::missing_panics_doc, reason = "a harness fails its test by panicking")]

mod cachectl;
mod certificates;
mod child;
mod cluster;
mod logs;
#[cfg(doctest)]
mod manual;
mod monitor;
mod port;
mod postgres;
mod process;
mod proxy;
mod sentinel;
mod server;
mod wait;

use cache_runtime::{Config, RedisTarget};

pub use cachectl::{Cachectl, Printed};
pub use certificates::Certificates;
pub use child::{Child, Parent};
pub use cluster::{Cluster, Migration};
pub use logs::Logs;
pub use monitor::Monitor;
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::{Proxy, Traffic};
pub use sentinel::Sentinels;
pub use server::Redis;
pub use wait::{PATIENCE, eventually, finishes};

/// Panics unless `text` has `expected` in it.
#[track_caller]
pub fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "`{expected}` is missing from: {text}");
}

/// The defaults on this Redis, with a `redis_timeout` so long that a loaded machine is no outage.
pub fn patient_config(target: impl Into<RedisTarget>) -> Config {
    Config::redis(target).redis_timeout(PATIENCE / 3)
}
