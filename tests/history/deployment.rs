//! The servers of one run, in each of the four forms.

use std::collections::HashMap;

use cache_tests::{Cluster, Proxy, Redis, Sentinels, eventually};

use crate::worker::Target;

pub const WORKERS: usize = 3;
/// Milliseconds until a silent master is replaced. Outside the faults that call for a failover it
/// is so long that a loaded machine causes none.
const SLOW_TO_FAIL_OVER: u32 = 120_000;
const QUICK_TO_FAIL_OVER: u32 = 1_500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Single,
    Backup,
    Sentinel,
    Cluster,
}

pub enum Deployment {
    /// The primary and perhaps a backup. Each worker has a proxy of its own before each.
    Proxied {
        servers: Vec<Redis>,
        proxies: [Vec<Proxy>; WORKERS],
        /// The last master to be demoted, which serves whoever is still connected to it.
        demoted: Option<Redis>,
    },
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Deployment {
    pub async fn start(form: Form) -> Self {
        let proxied = |count| {
            let servers: Vec<_> = (0..count).map(|_| Redis::start()).collect();
            let proxies = std::array::from_fn(|_| servers.iter().map(Proxy::start).collect());
            Self::Proxied { servers, proxies, demoted: None }
        };
        let deployment = match form {
            Form::Single => proxied(1),
            Form::Backup => proxied(2),
            Form::Sentinel => Self::Sentinel(Sentinels::start().await),
            Form::Cluster => Self::Cluster(Cluster::start_with_replicas().await),
        };
        deployment.forbid_failover();
        deployment.settle().await;
        deployment
    }

    pub fn target(&self, seat: usize) -> Target {
        match self {
            Self::Proxied { .. } => {
                Target::Servers(self.proxies(seat).iter().map(Proxy::url).collect())
            }
            Self::Sentinel(sentinels) => Target::Sentinel(sentinels.urls()),
            Self::Cluster(cluster) => Target::Cluster(cluster.urls()),
        }
    }

    pub fn proxies(&self, seat: usize) -> &[Proxy] {
        match self {
            Self::Proxied { proxies, .. } => &proxies[seat],
            Self::Sentinel(_) | Self::Cluster(_) => &[],
        }
    }

    pub fn servers(&self) -> &[Redis] {
        match self {
            Self::Proxied { servers, .. }
            | Self::Sentinel(Sentinels { servers, .. })
            | Self::Cluster(Cluster { nodes: servers }) => servers,
        }
    }

    pub fn server_mut(&mut self, index: usize) -> &mut Redis {
        match self {
            Self::Proxied { servers, .. }
            | Self::Sentinel(Sentinels { servers, .. })
            | Self::Cluster(Cluster { nodes: servers }) => &mut servers[index],
        }
    }

    /// The indices of the servers that take writes.
    pub fn masters(&self) -> Vec<usize> {
        (0..self.servers().len()).filter(|&index| is_master(&self.servers()[index])).collect()
    }

    pub fn replica_of(&self, master: usize) -> Option<usize> {
        let port = self.servers()[master].port();
        self.servers().iter().position(|server| server.info("master_port") == Some(port))
    }

    /// Kills a server, and starts it without the snapshot that replication may have left.
    pub fn restart_empty(&mut self, index: usize) {
        let server = self.server_mut(index);
        server.kill();
        _ = std::fs::remove_file(server.socket().with_file_name("dump.rdb"));
        server.restart();
    }

    /// Waits until a failover could lose nothing that `master` has taken so far.
    pub async fn replicate(&self, master: usize, replica: usize) {
        let offset = |index: usize| self.servers()[index].info::<u64>("master_repl_offset");
        let taken = offset(master);
        eventually("the replica has caught up", async || offset(replica) >= taken).await;
    }

    /// Starts a replica of a proxied server, and promotes it once it has all that was written so far.
    pub async fn promote_successor(&self, master: usize) -> Redis {
        let old = &self.servers()[master];
        old.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
        // Redis 7's defaults, under which a demoted master keeps its old data for five seconds.
        let new = Redis::start_with(&["repl-diskless-sync yes", "repl-diskless-sync-delay 5"]);
        new.query::<()>(("REPLICAOF", "127.0.0.1", old.port()));
        let is_linked = || new.info::<String>("master_link_status").is_some_and(|it| it == "up");
        eventually("the replica is in sync", async || is_linked()).await;
        let offset = |server: &Redis| server.info::<u64>("master_repl_offset");
        let taken = offset(old);
        eventually("the replica has caught up", async || offset(&new) >= taken).await;
        new.run(&["REPLICAOF", "NO", "ONE"]);
        new
    }

    /// Makes a proxied server follow `new`, which takes over its URLs. No connection is closed.
    pub fn demote(&mut self, master: usize, new: Redis) {
        let Self::Proxied { servers, proxies, demoted } = self else { panic!("no proxies") };
        servers[master].query::<()>(("REPLICAOF", "127.0.0.1", new.port()));
        for own in proxies {
            own[master].redirect(&new);
        }
        *demoted = Some(std::mem::replace(&mut servers[master], new));
    }

    pub fn allow_failover(&self) {
        self.fail_over_after(QUICK_TO_FAIL_OVER);
    }

    pub fn forbid_failover(&self) {
        self.fail_over_after(SLOW_TO_FAIL_OVER);
    }

    /// Sentinels can give a failover up after the replica has become a master, until they name it.
    pub fn has_promoted(&self, replica: usize) -> bool {
        is_master(&self.servers()[replica])
            && !matches!(self, Self::Sentinel(sentinels) if sentinels.master_index() != replica)
    }

    /// Waits until every master has its replica, and all servers agree on that.
    pub async fn settle(&self) {
        match self {
            Self::Proxied { .. } => {}
            Self::Sentinel(sentinels) => {
                let is_calm = |sentinel: &Redis| {
                    let state: HashMap<String, String> =
                        sentinel.query(&["SENTINEL", "MASTER", "cache"]);
                    state["flags"] == "master"
                        && state["port"] == sentinels.master().port().to_string()
                };
                eventually("the sentinels agree", async || sentinels.sentinels.iter().all(is_calm))
                    .await;
                sentinels.settle().await;
            }
            Self::Cluster(cluster) => {
                let is_calm = |node: &Redis| {
                    let info: String = node.query(&["CLUSTER", "INFO"]);
                    let members: String = node.query(&["CLUSTER", "NODES"]);
                    let link = node.info::<String>("master_link_status");
                    info.contains("cluster_state:ok")
                        && !members.contains("fail")
                        && !members.contains("disconnected")
                        && members.matches("slave").count() == cluster.nodes.len() / 2
                        && link.is_none_or(|link| link == "up")
                };
                eventually("the nodes agree", async || cluster.nodes.iter().all(is_calm)).await;
            }
        }
    }

    fn fail_over_after(&self, millis: u32) {
        match self {
            Self::Proxied { .. } => {}
            Self::Sentinel(Sentinels { sentinels, .. }) => {
                let set = ("SENTINEL", "SET", "cache", "down-after-milliseconds", millis);
                for sentinel in sentinels {
                    sentinel.query::<()>(set);
                }
            }
            Self::Cluster(Cluster { nodes }) => {
                let set = ("CONFIG", "SET", "cluster-node-timeout", millis);
                for node in nodes {
                    node.query::<()>(set);
                }
            }
        }
    }
}

fn is_master(server: &Redis) -> bool {
    server.info::<String>("role").is_some_and(|role| role == "master")
}
