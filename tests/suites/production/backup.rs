//! A second Redis that stands in for the first.

use cache_runtime::{Config, Error, RedisState, Runtime, cached};
use cache_tests::{Proxy, Redis, Traffic, eventually, finishes};
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::{Member, Origin, SHORT_TIMEOUT, write};
use crate::flow::support::{Db, Row};

struct Servers {
    primary: Redis,
    backup: Redis,
}

impl Servers {
    fn start() -> Self {
        Self { primary: Redis::start(), backup: Redis::start() }
    }

    fn config(&self) -> Config {
        self.primary.config().backup(self.backup.url())
    }

    /// Loads the keys through `member`, and waits until the backup has them.
    async fn warm(&self, member: &Member, keys: &[&str]) {
        join_all(keys.iter().map(|key| member.remote(key))).await;
        holds(&self.backup, keys.len()).await;
    }
}

fn values(redis: &Redis) -> usize {
    let entries = redis.keys().into_iter().filter(|name| name.contains(":e/"));
    let fields = entries.flat_map(|name| redis.query::<Vec<String>>(("HKEYS", name)));
    fields.filter(|field| field.starts_with('v')).count()
}

async fn holds(redis: &Redis, count: usize) {
    eventually("the values are copied", async || values(redis) == count).await;
}

async fn sees_backup(member: &Member, state: RedisState) {
    eventually("the backup's state shows", async || member.runtime.health().backup == state).await;
}

#[tokio::test]
async fn warm_keys_cause_no_load_and_invalidated_ones_stay_gone() {
    let mut servers = Servers::start();
    let (a, b) = Member::pair(servers.config()).await;
    let keys: Vec<_> = (0..100).map(|key| key.to_string()).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    a.row("tagged").await;
    join_all(keys.iter().map(|key| a.remote(key))).await;
    holds(&servers.backup, 101).await;
    write([&a, &b], 1);
    a.invalidate_remote(keys[0]).await.unwrap();
    a.runtime.invalidate_tag("rows").await.unwrap();
    servers.primary.kill();

    assert_eq!(join_all(keys[1..].iter().map(|key| b.remote(key))).await, [0; 99]);
    assert_eq!(b.origin.loads(), 0);
    assert_eq!([b.remote(keys[0]).await, b.row("tagged").await], [1, 1]);
    b.sees_redis(RedisState::Down).await;
    assert_eq!(b.runtime.health().backup, RedisState::Up);
}

#[tokio::test]
async fn an_emptied_primary_is_restored_as_keys_are_read() {
    let mut servers = Servers::start();
    let member = Member::join(servers.config()).await;
    servers.warm(&member, &["one", "two"]).await;
    servers.primary.restart();
    member.origin.write(1);
    eventually("the primary has them again", async || {
        assert_eq!([member.remote("one").await, member.remote("two").await], [0, 0]);
        values(&servers.primary) == 2
    })
    .await;
    servers.backup.kill();
    assert_eq!([member.remote("one").await, member.remote("two").await], [0, 0]);
}

#[cached(name = "production.gated", ttl = "1h", skip(origin, gate))]
async fn gated(origin: &Origin, gate: &Semaphore) -> u64 {
    let number = origin.load().await;
    let _open = gate.acquire().await;
    number
}

#[tokio::test]
async fn the_backup_holds_the_leases_while_the_primary_is_away() {
    let mut servers = Servers::start();
    let (a, b) = Member::pair(servers.config()).await;
    servers.primary.kill();
    let gate = Semaphore::new(0);
    let call = async |member: &Member| member.runtime.scope(gated(&a.origin, &gate)).await;
    let is_awaited = |name: &String| {
        let fields = servers.backup.try_run::<Vec<String>>(("HKEYS", name)).unwrap_or_default();
        fields.iter().any(|field| field.starts_with('w'))
    };
    let open_gate = async {
        eventually("one waits", async || servers.backup.keys().iter().any(is_awaited)).await;
        gate.add_permits(2);
    };
    assert_eq!(tokio::join!(call(&a), call(&b), open_gate), (0, 0, ()));
    assert_eq!(a.origin.loads(), 1);
}

#[tokio::test]
async fn a_late_copy_revives_no_invalidated_value() {
    let servers = Servers::start();
    let proxy = Proxy::start(&servers.backup);
    let a = Member::join(servers.primary.config().backup(proxy.url())).await;
    let b = Member::join(servers.config()).await;
    servers.warm(&a, &["first"]).await;
    // Long enough for an invalidation to overtake the copy at each of its steps.
    proxy.delay(std::time::Duration::from_millis(100));
    for step in 0..6 {
        let key = format!("key {step}");
        a.remote(&key).await;
        tokio::time::sleep(std::time::Duration::from_millis(70 * step)).await;
        b.invalidate_remote(&key).await.unwrap();
    }
    // Copies share a connection, so the last one lands after all the others.
    a.remote("last").await;
    holds(&servers.backup, 2).await;
    b.origin.write(1);
    for step in 0..6 {
        assert_eq!(b.remote(&format!("key {step}")).await, 1);
    }
}

#[tokio::test]
async fn a_dead_backup_fails_invalidations_but_no_call() {
    let mut servers = Servers::start();
    let (a, b) = Member::pair(servers.config()).await;
    servers.backup.kill();
    assert_eq!([a.remote("key").await, b.remote("key").await], [0, 0]);
    assert_eq!(b.origin.loads(), 0);
    write([&a, &b], 1);
    assert!(matches!(a.invalidate_remote("key").await, Err(Error::Redis(_))));
    assert_eq!(b.remote("key").await, 1);
    servers.backup.restart();
    a.owes_nothing().await;
}

/// `b` gets the server back while `a`, which owes it an invalidation, is still cut off.
async fn returns_with_an_old_value(
    away: fn(&Servers) -> &Redis,
    route: fn(&Servers, &Proxy) -> Config,
) {
    let servers = Servers::start();
    let [to_a, to_b] = [(); 2].map(|()| Proxy::start(away(&servers)));
    let a = Member::join(route(&servers, &to_a).redis_timeout(SHORT_TIMEOUT)).await;
    let b = Member::join(route(&servers, &to_b).redis_timeout(SHORT_TIMEOUT)).await;
    servers.warm(&a, &["key"]).await;
    let is_whole = |member: &Member| {
        let health = member.runtime.health();
        [health.redis, health.backup] == [RedisState::Up; 2]
    };
    to_a.partition(Traffic::All);
    to_b.partition(Traffic::All);
    eventually("both have lost it", async || !is_whole(&a) && !is_whole(&b)).await;
    write([&a, &b], 1);
    a.invalidate_remote("key").await.unwrap_err();

    to_b.heal();
    eventually("one has it back", async || is_whole(&b)).await;
    assert_eq!(finishes("a call", b.remote("key")).await, 1);
    to_a.heal();
    a.owes_nothing().await;
    sees_backup(&a, RedisState::Up).await;
    assert_eq!([a.remote("key").await, b.remote("key").await], [1, 1]);
}

#[tokio::test]
async fn a_returning_primary_is_not_read_before_the_fleet_could_replay() {
    returns_with_an_old_value(|it| &it.primary, |it, proxy| proxy.config().backup(it.backup.url()))
        .await;
}

#[tokio::test]
async fn a_returning_backup_is_not_read_before_the_fleet_could_replay() {
    returns_with_an_old_value(|it| &it.backup, |it, proxy| it.primary.config().backup(proxy.url()))
        .await;
}

#[tokio::test]
async fn a_value_built_on_what_the_other_server_is_owed_is_not_served_to_the_invalidator() {
    #[cached(ttl = "1h", tier = "redis", skip(db), entry = input_entry)]
    async fn input(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = "1h", tier = "redis", skip(db))]
    async fn built(db: &Db) -> Row {
        input(db).await
    }
    let (servers, db) = (Servers::start(), Db::new());
    let proxy = Proxy::start(&servers.backup);
    let builder = Runtime::new(servers.config()).await.unwrap();
    let writer = Runtime::new(servers.primary.config().backup(proxy.url())).await.unwrap();
    builder.scope(input(&db)).await.unwrap();
    holds(&servers.backup, 1).await;

    proxy.partition(Traffic::All);
    db.write(2);
    writer.scope(input_entry(&db).invalidate()).await.unwrap_err();
    assert_eq!(builder.scope(built(&db)).await, Ok(Some(1)), "the backup has not been told");
    assert_eq!(writer.scope(built(&db)).await, Ok(Some(2)));
}
