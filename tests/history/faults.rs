//! The faults, and what each of them excuses.

use std::time::Duration;

use cache_tests::{Proxy, Redis, Traffic, eventually};
use tokio::time::sleep;

use crate::conductor::Conductor;
use crate::deployment::{Deployment, Form, WORKERS, is_master};
use crate::record::Process;

/// Long enough for a missed invalidation to pass its bound while the fault lasts.
const LONG: Duration = Duration::from_millis(2_800);
const SHORT: Duration = Duration::from_millis(600);
const MIGRATING_SLOTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A master is killed, and comes back empty.
    Restart,
    /// A master is killed, and comes back from a snapshot that misses its last writes.
    RollBack,
    Freeze,
    FlushAll,
    ScriptFlush,
    /// `maxmemory` under `allkeys-random`.
    Evict,
    /// `maxmemory` under `noeviction`.
    Fill,
    KillSubscriptions,
    KillConnections,
    Delay,
    /// A worker's subscriptions, old and new, silently carry nothing.
    SilenceSubscriptions,
    /// A worker's packets to one server are dropped.
    Partition,
    /// A worker's packets to the primary and the backup are dropped.
    Isolate,
    /// A replica is promoted while its master lives.
    FailOver,
    /// A master dies while its replica is behind, and the replica is promoted.
    Crash,
    Migrate,
    KillWorker,
    FreezeWorker,
}

/// What the guarantees do not promise while a fault lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    Nothing,
    /// This process cannot reach Redis, and may serve the copies that it has.
    CutOff(Process),
    /// No process can.
    Outage,
    /// An outage in which Redis may also lose what it acknowledged, until that is replayed.
    Failover,
}

impl Fault {
    pub fn all(form: Form) -> Vec<Self> {
        let anywhere = [
            Self::Restart,
            Self::Freeze,
            Self::FlushAll,
            Self::ScriptFlush,
            Self::Evict,
            Self::Fill,
            Self::KillSubscriptions,
            Self::KillConnections,
            Self::KillWorker,
            Self::FreezeWorker,
        ];
        let proxied = [Self::RollBack, Self::Delay, Self::SilenceSubscriptions, Self::Partition];
        let own: &[&[Self]] = match form {
            Form::Single => &[&proxied],
            Form::Backup => &[&proxied, &[Self::Isolate]],
            Form::Sentinel => &[&[Self::FailOver, Self::Crash]],
            Form::Cluster => &[&[Self::FailOver, Self::Crash, Self::Migrate]],
        };
        [&anywhere[..], &own.concat()].concat()
    }
}

impl Conductor {
    /// Strikes, and mends what does not mend itself.
    pub async fn strike(&mut self, fault: Fault) -> Excuse {
        let master = self.random.choice(self.deployment.masters()).unwrap();
        let seat = self.random.usize(..WORKERS);
        let (server, proxies) = (&self.deployment.servers()[master], self.deployment.proxies(seat));
        let everywhere = |command: &[&str]| {
            self.deployment.servers().iter().for_each(|server| server.run(command));
        };
        // With a backup, the loss of one server excuses nothing: the other announces it all.
        let unless_backed =
            |excuse| if self.form == Form::Backup { Excuse::Nothing } else { excuse };
        let (outage, cut_off) = (unless_backed(Excuse::Outage), Excuse::CutOff(self.process(seat)));
        match fault {
            Fault::Restart => {
                self.deployment.server_mut(master).kill();
                sleep(if self.random.bool() { LONG } else { Duration::ZERO }).await;
                self.deployment.restart_empty(master);
                return outage;
            }
            Fault::RollBack => {
                server.run(&["SAVE"]);
                sleep(SHORT * 2).await;
                self.deployment.server_mut(master).restart();
                return Excuse::Failover;
            }
            Fault::Freeze => {
                server.freeze();
                sleep(LONG).await;
                server.thaw();
                return outage;
            }
            Fault::FlushAll => repeat(|| server.run(&["FLUSHALL"])).await,
            Fault::ScriptFlush => repeat(|| everywhere(&["SCRIPT", "FLUSH"])).await,
            Fault::Evict => squeeze(server, "allkeys-random", |used| used - used / 50).await,
            Fault::Fill => squeeze(server, "noeviction", |_| 1).await,
            Fault::KillSubscriptions => {
                repeat(|| everywhere(&["CLIENT", "KILL", "TYPE", "pubsub"])).await;
            }
            Fault::KillConnections => {
                repeat(|| server.run(&["CLIENT", "KILL", "TYPE", "normal"])).await;
            }
            Fault::Delay => {
                let delay = Duration::from_millis(self.random.u64(5..60));
                afflict(&proxies[master..=master], |proxy| proxy.delay(delay)).await;
            }
            Fault::SilenceSubscriptions => {
                afflict(proxies, |proxy| proxy.partition(Traffic::Subscriptions)).await;
            }
            Fault::Partition => {
                afflict(&proxies[master..=master], |proxy| proxy.partition(Traffic::All)).await;
                return unless_backed(cut_off);
            }
            Fault::Isolate => {
                afflict(proxies, |proxy| proxy.partition(Traffic::All)).await;
                return cut_off;
            }
            Fault::FailOver | Fault::Crash => {
                self.replace(master, fault).await;
                return Excuse::Failover;
            }
            Fault::Migrate => self.migrate(master).await,
            Fault::KillWorker => self.replace_worker(seat),
            Fault::FreezeWorker => {
                self.worker(seat).freeze();
                // Past its leases, too.
                sleep(LONG + SHORT).await;
                self.worker(seat).thaw();
            }
        }
        Excuse::Nothing
    }

    async fn replace(&mut self, master: usize, fault: Fault) {
        let deployment = &mut self.deployment;
        let replica = deployment.replica_of(master).unwrap();
        deployment.replicate(master, replica).await;
        deployment.allow_failover();
        match (&*deployment, fault) {
            (Deployment::Sentinel(sentinels), Fault::FailOver) => sentinels.fail_over().await,
            (Deployment::Cluster(cluster), Fault::FailOver) => cluster.fail_over(replica).await,
            _ => {
                deployment.servers()[replica].freeze();
                deployment.servers()[master].run(&["CLIENT", "KILL", "TYPE", "replica"]);
                sleep(SHORT).await;
                deployment.server_mut(master).kill();
                deployment.servers()[replica].thaw();
                let successor = &deployment.servers()[replica];
                eventually("the replica is promoted", async || is_master(successor)).await;
                deployment.restart_empty(master);
            }
        }
        if let Deployment::Sentinel(sentinels) = deployment {
            let (old, new) = (&sentinels.servers[master], &sentinels.servers[replica]);
            let listeners = || new.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "cache:*/*/*"]);
            eventually("every worker has moved", async || listeners().len() == WORKERS).await;
            // The sentinels would take ten seconds more over this.
            old.query::<()>(("REPLICAOF", "127.0.0.1", new.port()));
        }
    }

    /// Moves slots that hold keys, pausing at each stage.
    async fn migrate(&mut self, from: usize) {
        let Deployment::Cluster(cluster) = &self.deployment else { panic!("no cluster") };
        let others: Vec<_> =
            self.deployment.masters().into_iter().filter(|&it| it != from).collect();
        let to = self.random.choice(others).unwrap();
        let keys = self.random.choose_multiple(cluster.nodes[from].keys(), MIGRATING_SLOTS);
        let mut slots: Vec<_> = keys.iter().map(|key| cluster.slot(key)).collect();
        slots.sort_unstable();
        slots.dedup();
        let migrations: Vec<_> = slots.iter().map(|&it| cluster.begin_migration(it, to)).collect();
        sleep(SHORT).await;
        migrations.iter().for_each(cache_tests::Migration::move_keys);
        sleep(SHORT).await;
        migrations.into_iter().for_each(cache_tests::Migration::finish);
    }
}

async fn repeat(strike: impl Fn()) {
    for _ in 0..4 {
        strike();
        sleep(SHORT / 4).await;
    }
}

async fn afflict(proxies: &[Proxy], affliction: impl Fn(&Proxy)) {
    proxies.iter().for_each(affliction);
    sleep(LONG).await;
    proxies.iter().for_each(Proxy::heal);
}

/// Sets `maxmemory` for a while, from the memory that is in use.
async fn squeeze(server: &Redis, policy: &str, limit: impl Fn(u64) -> u64) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
    let set = |bytes| server.query::<()>(("CONFIG", "SET", "maxmemory", bytes));
    repeat(|| set(limit(server.info("used_memory").unwrap()))).await;
    sleep(SHORT).await;
    set(0);
}
