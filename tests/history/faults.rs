//! The faults, and what each of them excuses.

use std::time::Duration;

use cache_tests::{Proxy, Redis, Traffic, eventually};
use tokio::time::sleep;

use crate::conductor::Conductor;
use crate::deployment::{Deployment, Form, WORKERS};
use crate::record::{Process, Time};
use crate::worker::{Duty, Order, Status};

/// Long enough for a missed invalidation to pass its bound while the fault lasts.
const LONG: Duration = Duration::from_millis(2_800);
const SHORT: Duration = Duration::from_millis(600);
/// Longer than the long run's `redis_timeout`, and far shorter than copies are trusted.
const STALL: Duration = Duration::from_millis(400);
const STALLS: usize = 4;
/// A small part of what a worker sends, so that requests queue for longer than `redis_timeout`.
const THROTTLED_BYTES_PER_SECOND: u32 = 2_000;
const MIGRATING_SLOTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A master is killed, and comes back empty.
    Restart,
    /// A master is killed, and comes back from a snapshot that misses its last writes.
    RollBack,
    Freeze,
    /// A master is frozen briefly, several times.
    Stall,
    FlushAll,
    ScriptFlush,
    /// `maxmemory` under `allkeys-random`.
    Evict,
    /// `maxmemory` under `noeviction`.
    Fill,
    KillSubscriptions,
    KillConnections,
    Delay,
    /// A worker's link to one server is too slow for its requests.
    Throttle,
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
    /// A master becomes the replica of a new one, which takes over its URL. One worker only reads.
    Demote,
    Migrate,
    KillWorker,
    FreezeWorker,
    /// A worker shuts down while it owes invalidations, and its server returns within the grace.
    ShutDown,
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
    /// Redis may lose what it acknowledged up to this time, until that is replayed. A process may
    /// take two seconds more to notice that it reads from a replica.
    Demotion(Time),
}

impl Fault {
    pub fn all(form: Form) -> Vec<Self> {
        let anywhere = [
            Self::Restart,
            Self::Freeze,
            Self::Stall,
            Self::FlushAll,
            Self::ScriptFlush,
            Self::Evict,
            Self::Fill,
            Self::KillSubscriptions,
            Self::KillConnections,
            Self::KillWorker,
            Self::FreezeWorker,
            Self::ShutDown,
        ];
        let proxied = [
            Self::RollBack,
            Self::Delay,
            Self::Throttle,
            Self::SilenceSubscriptions,
            Self::Partition,
            Self::Demote,
        ];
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
            Fault::Stall => stall(server).await,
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
            Fault::Throttle => {
                afflict(&proxies[master..=master], |it| it.throttle(THROTTLED_BYTES_PER_SECOND))
                    .await;
                return unless_backed(cut_off);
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
            Fault::Demote => return Excuse::Demotion(self.demote(master, seat).await),
            Fault::Migrate => self.migrate(master).await,
            Fault::KillWorker => self.replace_worker(seat, Duty::Everything),
            Fault::ShutDown => {
                let excuse = if proxies.is_empty() { outage } else { unless_backed(cut_off) };
                self.shut_down(master, seat).await;
                return excuse;
            }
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
                eventually("the replica is promoted", async || deployment.has_promoted(replica))
                    .await;
                deployment.restart_empty(master);
            }
        }
        deployment.forbid_failover();
        if let Deployment::Sentinel(sentinels) = deployment {
            let (old, new) = (&sentinels.servers[master], &sentinels.servers[replica]);
            let listeners = || new.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "cache:*/*/*"]);
            eventually("every worker has moved", async || listeners().len() == WORKERS).await;
            // The sentinels would take ten seconds more over this.
            old.query::<()>(("REPLICAOF", "127.0.0.1", new.port()));
        }
    }

    /// Returns when the old master stopped taking writes.
    async fn demote(&mut self, master: usize, reader: usize) -> Time {
        // A new process, since one that has pinned keys goes on writing.
        self.replace_worker(reader, Duty::OnlyPeek);
        self.await_one(reader, "the reader has started", &Order::Recover).await;
        let successor = self.deployment.promote_successor(master).await;
        // The old master takes writes that are lost, and so has to be synchronized in full.
        sleep(SHORT).await;
        self.deployment.demote(master, successor);
        let demoted = Time::now();
        sleep(LONG + SHORT).await;
        self.await_one(reader, "the reader writes too", &Order::DoEverything).await;
        demoted
    }

    /// Partitions the worker from the server or, without proxies, freezes the server.
    async fn shut_down(&mut self, master: usize, seat: usize) {
        // On a busy machine the sentinels may be choosing the other server just now.
        let frozen = if self.form == Form::Sentinel { 0..=1 } else { master..=master };
        match self.deployment.proxies(seat).get(master) {
            Some(proxy) => proxy.partition(Traffic::All),
            None => self.deployment.servers()[frozen.clone()].iter().for_each(Redis::freeze),
        }
        let what = format!("a worker of {:?} owes an invalidation", self.form);
        self.await_one(seat, &what, &Order::Owe).await;
        self.await_one(seat, "the worker has finished", &Order::Stop).await;
        let before: Status = self.worker(seat).ask(&Order::ShutDown).await;
        assert!(before.is_done, "the worker forgot what it owed to a server out of its reach");
        // Longer than one attempt to send it.
        sleep(SHORT * 2).await;
        match self.deployment.proxies(seat).get(master) {
            Some(proxy) => proxy.heal(),
            None => self.deployment.servers()[frozen].iter().for_each(Redis::thaw),
        }
        self.worker(seat).receive::<Status>().await;
        self.replace_worker(seat, Duty::Everything);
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

async fn stall(server: &Redis) {
    for _ in 0..STALLS {
        server.freeze();
        sleep(STALL).await;
        server.thaw();
        sleep(SHORT / 2).await;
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
