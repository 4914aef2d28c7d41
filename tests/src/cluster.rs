//! A Redis Cluster of three masters.

use cache_runtime::RedisTarget;
use redis::Value;

use crate::sentinel::is_in_sync;
use crate::{Certificates, Redis, eventually};

const MASTERS: usize = 3;
const SLOTS: usize = 16384;

/// A cluster that goes on serving its other slots when a master dies.
pub struct Cluster {
    /// The three first masters, then their replicas in the same order.
    pub nodes: Vec<Redis>,
}

/// A slot on its way from one master to another.
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    from: &'a Redis,
    to: &'a Redis,
}

impl Cluster {
    /// Three masters.
    pub async fn start() -> Self {
        Self::of(MASTERS, Redis::start_with).await
    }

    /// Three masters that speak only TLS, and announce their addresses.
    pub async fn start_tls(certificates: &Certificates) -> Self {
        let tls = ["tls-cluster yes", "tls-auth-clients no"];
        Self::of(MASTERS, |lines| Redis::start_tls(certificates, &[lines, &tls].concat())).await
    }

    /// Three masters with a replica each, which takes over when its master dies.
    pub async fn start_with_replicas() -> Self {
        let cluster = Self::of(2 * MASTERS, Redis::start_with).await;
        let (masters, replicas) = cluster.nodes.split_at(MASTERS);
        for (master, replica) in masters.iter().zip(replicas) {
            replica.run(&["CLUSTER", "REPLICATE", &id(master)]);
        }
        eventually("every node knows the replicas", async || {
            let knows = |node| members(node).matches("slave").count() == MASTERS;
            replicas.iter().all(is_in_sync) && cluster.nodes.iter().all(knows)
        })
        .await;
        cluster
    }

    async fn of(size: usize, start: impl Fn(&[&str]) -> Redis) -> Self {
        let lines = [
            "cluster-enabled yes",
            "cluster-node-timeout 3000",
            "cluster-require-full-coverage no",
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
        ];
        let nodes: Vec<_> = (0..size).map(|_| start(&lines)).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.query::<()>(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
            if index < MASTERS {
                let slots = index * SLOTS / MASTERS..(index + 1) * SLOTS / MASTERS;
                node.query::<()>(("CLUSTER", "ADDSLOTS", slots.collect::<Vec<_>>()));
            }
            for earlier in &nodes[..index] {
                node.query::<()>(("CLUSTER", "MEET", "127.0.0.1", earlier.port()));
            }
        }
        let is_ready = |node: &Redis| {
            let info: String = node.query(&["CLUSTER", "INFO"]);
            let members = members(node);
            info.contains("cluster_state:ok")
                && info.contains(&format!("cluster_slots_ok:{SLOTS}"))
                && members.matches(" connected").count() == size
                && !members.contains("handshake")
        };
        eventually("the cluster has formed", async || nodes.iter().all(is_ready)).await;
        Self { nodes }
    }

    /// The target that names every node.
    #[must_use]
    pub fn target(&self) -> RedisTarget {
        RedisTarget::cluster(self.urls())
    }

    /// Every node's URL.
    #[must_use]
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// The slot of a Redis key.
    #[must_use]
    pub fn slot(&self, key: &str) -> u16 {
        self.running().next().expect("a running node").query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The index in `nodes` of the running master that claims `slot`.
    #[must_use]
    pub fn owner(&self, slot: u16) -> Option<usize> {
        self.nodes
            .iter()
            .position(|node| node.is_running() && owner_port(node, slot) == Some(node.port()))
    }

    /// Promotes the replica with this index while its master lives.
    pub async fn fail_over(&self, replica: usize) {
        let node = &self.nodes[replica];
        eventually("the replica is in sync", async || is_in_sync(node)).await;
        eventually("the replica is promoted", async || {
            // A request is dropped after five seconds, and one that is repeated starts over.
            let _ = node.try_run::<()>(&["CLUSTER", "FAILOVER"]);
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            node.info::<String>("role").is_some_and(|role| role == "master")
        })
        .await;
    }

    /// Marks `slot` as moving to the master with the index `to`. No key has moved yet.
    pub fn begin_migration(&self, slot: u16, to: usize) -> Migration<'_> {
        let from = &self.nodes[self.owner(slot).expect("a running owner")];
        let (to, slot) = (&self.nodes[to], slot.to_string());
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        Migration { cluster: self, slot, from, to }
    }

    /// Moves `slot`, with its keys, to the master with the index `to`, unless it is there.
    pub fn migrate(&self, slot: u16, to: usize) {
        if self.owner(slot) != Some(to) {
            self.begin_migration(slot, to).finish();
        }
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

impl Migration<'_> {
    /// Moves the keys. The old master still owns the slot, and answers `ASK`.
    pub fn move_keys(&self) {
        loop {
            let keys: Vec<Vec<u8>> =
                self.from.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "100"]);
            if keys.is_empty() {
                return;
            }
            let destination = ("127.0.0.1", self.to.port(), "", 0, 60_000);
            self.from.query::<Value>(("MIGRATE", destination, "REPLACE", "KEYS", keys));
        }
    }

    /// Moves the keys and hands the slot over.
    pub fn finish(self) {
        self.move_keys();
        let assign = ["CLUSTER", "SETSLOT", &self.slot, "NODE", &id(self.to)];
        self.to.run(&assign);
        self.from.run(&assign);
        for node in self.cluster.running() {
            // A replica refuses, and learns it from its master.
            let _ = node.try_run::<()>(&assign);
        }
    }
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn members(node: &Redis) -> String {
    node.query(&["CLUSTER", "NODES"])
}

/// The port of the master that `node` takes for the owner of `slot`.
fn owner_port(node: &Redis, slot: u16) -> Option<u16> {
    node.query::<Vec<Value>>(&["CLUSTER", "SLOTS"]).iter().find_map(|range| {
        let [Value::Int(first), Value::Int(last), master, ..] = range.as_sequence()? else {
            return None;
        };
        let port = redis::from_redis_value_ref(master.as_sequence()?.get(1)?).ok()?;
        (*first..=*last).contains(&slot.into()).then_some(port)
    })
}
