//! Interleavings in which a slow step, or a fault on one side only, meets an old value.

use std::time::Duration;

use cache_runtime::{Config, RefreshConfig, Runtime, cached};
use cache_tests::{Cluster, Proxy, Redis, Traffic, eventually, finishes, patient_config};
use futures_util::FutureExt;
use tokio::time::sleep;

use super::support::{Db, Fault, Mood, Row, start_call};

/// A little more than the time for which a copy is trusted without news from Redis.
const PAST_TRUST: Duration = Duration::from_millis(2_100);

#[cached(skip(db), ttl = "1h", entry = lasting_entry)]
async fn lasting(db: &Db, key: u32) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = "1h", tier = "redis", entry = remote_entry)]
async fn remote(db: &Db) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = "1h", tier = "local", entry = local_entry)]
async fn local(db: &Db) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = "100ms")]
async fn brief(db: &Db) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = "1h", stale_if_error = "1h", entry = forgiving_entry)]
async fn forgiving(db: &Db) -> Row {
    db.read().await
}

#[cached(name = "races.pinned", strategy = "never_expire", skip(db), refresh_every = "1h",
    entry = pinned_entry)]
async fn pinned(db: &Db) -> Row {
    db.read().await
}

#[cached(strategy = "logical_expire", skip(db), ttl = "1h", max_stale = 2, entry = logical_entry)]
async fn logical(db: &Db) -> Row {
    db.read().await
}

/// One runtime on Redis, and one behind a proxy.
struct Stage {
    proxy: Proxy,
    direct: Runtime,
    proxied: Runtime,
    db: Db,
    redis: Redis,
}

impl Stage {
    async fn new() -> Self {
        let redis = Redis::start();
        let proxy = Proxy::start(&redis);
        let (direct, proxied) = (join(redis.config()).await, join(proxy.config()).await);
        // Opens the data connection, so that the proxy can tell it.
        proxied.scope(lasting_entry(&Db::new(), 0).peek()).await;
        Self { proxy, direct, proxied, db: Db::new(), redis }
    }

    async fn until_holding(&self) {
        eventually("a reply is held", async || self.proxy.is_holding()).await;
    }
}

async fn join(config: Config) -> Runtime {
    Runtime::new(config).await.unwrap()
}

#[tokio::test]
async fn a_value_that_expired_while_it_was_being_stored_is_not_handed_on() {
    let stage = Stage::new().await;
    let Stage { proxy, proxied, db, .. } = &stage;
    db.hold(1);
    let first = start_call!(proxied, brief(db));
    db.until_loads(1).await;
    proxy.hold_replies(Traffic::Data);
    db.release(1);
    stage.until_holding().await;
    sleep(Duration::from_millis(150)).await;
    db.write(2);
    let late = start_call!(proxied, brief(db));
    proxy.close(Traffic::Data);
    proxy.heal();
    assert_eq!([first.await.unwrap(), late.await.unwrap()], [Ok(Some(1)), Ok(Some(2))]);
}

#[tokio::test]
async fn a_slow_shard_does_not_make_another_shards_value_younger() {
    let cluster = Cluster::start().await;
    let config = patient_config(cluster.target());
    let (writer, reader, db) = (join(config.clone()).await, join(config).await, Db::new());
    let keys = 1..=16;
    for key in keys.clone() {
        writer.scope(lasting(&db, key)).await.unwrap();
    }
    let has_token = |node: &&Redis| node.keys().iter().any(|name| name.contains(":c/"));
    cluster.nodes.iter().find(has_token).unwrap().run(&["CLIENT", "PAUSE", "1000"]);
    let peeks = keys.map(|key| reader.scope(lasting_entry(&db, key).peek()));
    for found in futures_util::future::join_all(peeks).await {
        assert!(found.unwrap().age >= Duration::from_millis(900));
    }
}

#[tokio::test]
async fn a_slow_load_earns_no_trust_while_the_subscription_is_silent() {
    let Stage { proxy, direct, proxied, db, .. } = &Stage::new().await;
    proxy.partition(Traffic::Subscriptions);
    db.hold(1);
    let first = start_call!(proxied, local(db));
    db.write(2);
    direct.scope(local_entry(db).invalidate()).await.unwrap();
    sleep(PAST_TRUST).await;
    let late = start_call!(proxied, local(db));
    db.release(1);
    assert_eq!([first.await.unwrap(), late.await.unwrap()], [Ok(Some(1)), Ok(Some(2))]);
}

#[tokio::test]
async fn a_slow_reply_earns_no_trust_while_the_subscription_is_silent() {
    let stage = Stage::new().await;
    let Stage { proxy, direct, proxied, db, .. } = &stage;
    direct.scope(lasting(db, 1)).await.unwrap();
    proxy.silence(Traffic::Subscriptions);
    proxy.hold_replies(Traffic::Data);
    let first = start_call!(proxied, lasting(db, 1));
    stage.until_holding().await;
    db.write(2);
    direct.scope(lasting_entry(db, 1).invalidate()).await.unwrap();
    sleep(PAST_TRUST).await;
    proxy.heal();
    assert_eq!(first.await.unwrap(), Ok(Some(1)));
    assert_eq!(proxied.scope(lasting(db, 1)).await, Ok(Some(2)));
}

#[tokio::test]
async fn an_unchecked_value_stands_in_only_for_those_who_came_in_time() {
    let Stage { proxy, direct, proxied, db, .. } = &Stage::new().await;
    proxied.scope(forgiving(db)).await.unwrap();
    proxied.scope(forgiving_entry(db).expire()).await.unwrap();
    proxy.partition(Traffic::Subscriptions);
    db.set(Mood::Failing);
    db.hold(2);
    let first = start_call!(proxied, forgiving(db));
    db.until_loads(2).await;
    direct.scope(forgiving_entry(db).invalidate()).await.unwrap();
    sleep(PAST_TRUST).await;
    let late = start_call!(proxied, forgiving(db));
    db.release(2);
    assert_eq!([first.await.unwrap(), late.await.unwrap()], [Ok(Some(1)), Err(Fault(3))]);
}

#[tokio::test]
async fn a_late_expire_does_not_start_the_stale_time_anew() {
    let Stage { proxy, direct, proxied, db, .. } = &Stage::new().await;
    proxied.scope(logical(db)).await.unwrap();
    proxy.hold_replies(Traffic::Subscriptions);
    db.write(2);
    direct.scope(logical_entry(db).expire()).await.unwrap();
    sleep(PAST_TRUST + Duration::from_secs(2)).await;
    proxy.heal();
    // By then a new ping has made the process trust its copies again.
    sleep(Duration::from_secs(1)).await;
    assert_eq!(proxied.scope(logical(db)).await, Ok(Some(2)));
}

#[tokio::test]
async fn a_pending_replay_excuses_no_copy_from_before_a_gap() {
    let Stage { proxy, proxied, db, redis, .. } = &Stage::new().await;
    redis.run(&["ACL", "SETUSER", "default", "-del"]);
    proxied.scope(lasting_entry(db, 1).invalidate()).await.unwrap_err();
    assert_eq!(proxied.scope(lasting(db, 1)).await, Ok(Some(1)));
    db.write(2);
    proxy.close(Traffic::Subscriptions);
    eventually("it is loaded again", async || proxied.scope(lasting(db, 1)).await == Ok(Some(2)))
        .await;
}

#[tokio::test]
async fn a_read_that_crosses_a_clear_does_not_put_off_a_pinned_keys_reload() {
    let stage = Stage::new().await;
    let Stage { proxy, direct, proxied, db, .. } = &stage;
    proxied.scope(pinned(db)).await.unwrap();
    let witness = Db::new();
    proxied.scope(local(&witness)).await.unwrap();
    proxy.hold_replies(Traffic::Data);
    direct.scope(pinned_entry(db).set(Ok(Some(2)))).await.unwrap();
    stage.until_holding().await;
    direct.clear("races.pinned").await.unwrap();
    direct.scope(local_entry(&witness).invalidate()).await.unwrap();
    let is_heard = async || proxied.scope(local_entry(&witness).peek()).await.is_none();
    eventually("the clear is heard", is_heard).await;
    // A reload that begins later sees the clear, and proves nothing, but passes too.
    sleep(Duration::from_millis(100)).await;
    proxy.heal();
    db.until_loads(2).await;
}

#[tokio::test]
async fn a_call_that_is_no_longer_polled_is_taken_over() {
    let (redis, db) = (Redis::start(), Db::new());
    let refresh = RefreshConfig::default().takeover_after(Duration::from_millis(200));
    let runtime = join(redis.config().refresh(refresh)).await;
    let mut parked = Box::pin(runtime.scope(lasting(&db, 1)));
    assert!((&mut parked).now_or_never().is_none());
    assert_eq!(finishes("the next call", runtime.scope(lasting(&db, 1))).await, Ok(Some(1)));
}

/// A primary and a backup, of which `cut` reaches one only through the proxy.
struct Backed {
    servers: [Redis; 2],
    proxy: Proxy,
    whole: Runtime,
    cut: Runtime,
    db: Db,
}

const PRIMARY: usize = 0;
const BACKUP: usize = 1;

impl Backed {
    async fn with_proxy_before(server: usize) -> Self {
        let servers = [Redis::start(), Redis::start()];
        let proxy = Proxy::start(&servers[server]);
        let config = |[primary, backup]: [String; 2]| patient_config(primary).backup(backup);
        let mut urls = servers.each_ref().map(Redis::url);
        let whole = join(config(urls.clone())).await;
        urls[server] = proxy.url();
        Self { cut: join(config(urls)).await, servers, proxy, whole, db: Db::new() }
    }

    /// Writes 2, and invalidates where the proxied server does not get it.
    async fn invalidate_on_one_side(&self) {
        let mut dead = Redis::start();
        dead.kill();
        self.proxy.redirect(&dead);
        self.proxy.close(Traffic::All);
        self.db.write(2);
        self.cut.scope(remote_entry(&self.db).invalidate()).await.unwrap_err();
    }

    async fn until_value_on(&self, server: usize) {
        let redis = &self.servers[server];
        let has_value = |name: &String| {
            let fields = redis.try_run::<Vec<String>>(("HKEYS", name)).unwrap_or_default();
            fields.iter().any(|field| field.starts_with('v'))
        };
        eventually("the value is copied", async || redis.keys().iter().any(has_value)).await;
    }

    /// The primary misses an invalidation, takes a load from before it, and passes that on.
    async fn with_an_old_copy_on_the_backup() -> Self {
        let backed = Self::with_proxy_before(PRIMARY).await;
        let Self { whole, db, .. } = &backed;
        db.hold(1);
        let old = start_call!(whole, remote(db));
        db.until_loads(1).await;
        backed.invalidate_on_one_side().await;
        db.release(1);
        assert_eq!(old.await.unwrap(), Ok(Some(1)));
        backed.until_value_on(BACKUP).await;
        backed
    }
}

#[tokio::test]
async fn a_replay_to_the_primary_also_drops_what_it_copied_to_the_backup() {
    let Backed { servers, proxy, whole, cut, db } = &Backed::with_an_old_copy_on_the_backup().await;
    proxy.redirect(&servers[PRIMARY]);
    eventually("it is replayed", async || cut.health().pending_invalidations == 0).await;
    assert_eq!(whole.scope(remote(db)).await, Ok(Some(2)));
}

#[tokio::test]
async fn an_invalidation_that_the_primary_missed_holds_in_its_process() {
    let Backed { cut, db, .. } = &Backed::with_an_old_copy_on_the_backup().await;
    assert_eq!(cut.scope(remote(db)).await, Ok(Some(2)));
}

#[tokio::test]
async fn an_invalidation_that_the_backup_missed_holds_in_its_process() {
    let backed = Backed::with_proxy_before(BACKUP).await;
    let Backed { whole, cut, db, .. } = &backed;
    whole.scope(remote(db)).await.unwrap();
    backed.until_value_on(BACKUP).await;
    backed.invalidate_on_one_side().await;
    assert_eq!(whole.scope(remote(db)).await, Ok(Some(1)));
    backed.until_value_on(PRIMARY).await;
    assert_eq!(cut.scope(remote(db)).await, Ok(Some(2)));
}
