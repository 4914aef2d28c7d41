//! A master, its replica and three sentinels.

use std::collections::HashMap;

use cache_runtime::RedisTarget;

use crate::{Port, Redis, eventually};

const NAME: &str = "cache";

/// A deployment under Sentinel. Killing or freezing the master makes the sentinels replace it.
pub struct Sentinels {
    /// The master and the replica, whichever is which now.
    pub servers: Vec<Redis>,
    /// The sentinels, of which two are a quorum.
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    /// Starts the deployment and waits until it could fail over.
    pub async fn start() -> Self {
        Self::start_with_password("").await
    }

    /// The same, with a password on the two servers and none on the sentinels.
    pub async fn start_with_password(password: &str) -> Self {
        let login = format!("requirepass \"{password}\"\nmasterauth \"{password}\"");
        let master = Redis::start_with(&[&login]);
        let replica = Redis::start_with(&[&login]);
        replica.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
        // A sentinel that misses the replica at its first look takes ten seconds to look again.
        eventually("the replica is in sync", async || is_in_sync(&replica)).await;
        let mut lines = vec![
            format!("sentinel monitor {NAME} 127.0.0.1 {} 2", master.port()),
            format!("sentinel down-after-milliseconds {NAME} 2000"),
            format!("sentinel failover-timeout {NAME} 4000"),
        ];
        lines.extend(
            (!password.is_empty()).then(|| format!("sentinel auth-pass {NAME} {password}")),
        );
        let launch = |_| Redis::launch(Port::reserve(), &[&lines.join("\n")], &["--sentinel"]);
        let started =
            Self { sentinels: (0..3).map(launch).collect(), servers: vec![master, replica] };
        started.settle().await;
        started
    }

    /// The target that names these sentinels.
    #[must_use]
    pub fn target(&self) -> RedisTarget {
        RedisTarget::sentinel(self.urls(), NAME)
    }

    /// The sentinels' URLs. They know the master as `cache`.
    #[must_use]
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::url).collect()
    }

    /// The index in `servers` of the master, as the first running sentinel sees it.
    #[must_use]
    pub fn master_index(&self) -> usize {
        let (_, port): (String, u16) =
            self.leader().query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]);
        self.servers.iter().position(|server| server.port() == port).expect("a known server")
    }

    /// The master.
    #[must_use]
    pub fn master(&self) -> &Redis {
        &self.servers[self.master_index()]
    }

    /// Promotes the replica while the master lives. The old master takes writes for some seconds
    /// more.
    pub async fn fail_over(&self) {
        self.settle().await;
        let old = self.master_index();
        eventually("the replica is promoted", async || {
            let promoted = self.master_index() != old;
            if !promoted {
                // Refused while one is under way, or the replica is not ready.
                let _ = self.leader().try_run::<()>(&["SENTINEL", "FAILOVER", NAME]);
            }
            promoted
        })
        .await;
    }

    /// Kills the master, and waits for its successor. Gives the dead server's index.
    pub async fn crash_master(&mut self) -> usize {
        self.settle().await;
        let old = self.master_index();
        self.servers[old].kill();
        eventually("the replica is promoted", async || self.master_index() != old).await;
        old
    }

    /// Waits until the replica follows the master, and each sentinel knows it and the others.
    pub async fn settle(&self) {
        eventually("the deployment is settled", async || {
            let knows_all = |sentinel: &Redis| {
                let state: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", NAME]);
                state["num-slaves"] == "1" && state["num-other-sentinels"] == "2"
            };
            is_in_sync(&self.servers[1 - self.master_index()])
                && self.sentinels.iter().filter(|it| it.is_running()).all(knows_all)
        })
        .await;
    }

    fn leader(&self) -> &Redis {
        self.sentinels.iter().find(|it| it.is_running()).expect("a running sentinel")
    }
}

pub(crate) fn is_in_sync(replica: &Redis) -> bool {
    replica.info::<String>("master_link_status").is_some_and(|status| status == "up")
}
