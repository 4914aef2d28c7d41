//! Dependencies where messages are late or lost, and on each kind of deployment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cache_runtime::{RedisState, Runtime, cached};
use cache_tests::{Cluster, Proxy, Redis, Traffic, eventually, patient_config};
use futures_util::future::join_all;

use super::tags_from::shared;
use super::{issue, issue_entry, page, page_entry};
use crate::flow::support::{Db, Row};
use crate::strain::support::{
    catch_up, in_own_process, join, until_nothing_is_owed, until_redis_is,
};

/// What Redis has for the page, to a process with no copies.
async fn stored_page(redis: &Redis, id: u32) -> Option<Option<u64>> {
    let db = Db::new();
    Some(join(redis.config()).await.scope(page_entry(&db, &db, id).peek()).await?.value)
}

#[tokio::test]
async fn an_old_copy_does_not_get_back_into_redis_while_its_message_is_held() {
    let (redis, db, own) = (Redis::start(), Db::new(), Db::new());
    let proxy = Proxy::start(&redis);
    let (a, b) = (join(redis.config()).await, join(proxy.config()).await);
    for id in 0..2 {
        db.write(1);
        b.scope(issue(&db, id)).await.unwrap();
        proxy.hold_replies(Traffic::Subscriptions);
        db.write(2);
        match id {
            0 => a.invalidate_tag(("issue", id)).await.unwrap(),
            _ => a.scope(issue_entry(&db, id).invalidate()).await.unwrap(),
        }
        b.scope(page(&db, &own, id)).await.unwrap();
        assert_ne!(stored_page(&redis, id).await, Some(Some(1)));
        assert_eq!(a.scope(page(&db, &own, id)).await, Ok(Some(2)));
        // The message is still held, so only the end of its trust drops B's copy.
        eventually("B is right", async || b.scope(page(&db, &own, id)).await == Ok(Some(2))).await;
        proxy.heal();
        catch_up(&b, &a).await;
    }
}

#[tokio::test]
async fn a_message_that_arrives_during_the_fill_keeps_the_value_out() {
    let (redis, db, own) = (Redis::start(), Db::new(), Db::new());
    let proxy = Proxy::start(&redis);
    let (a, b) = (join(redis.config()).await, join(proxy.config()).await);
    b.scope(issue(&db, 1)).await.unwrap();
    proxy.hold_replies(Traffic::Subscriptions);
    db.write(2);
    a.scope(issue_entry(&db, 1).invalidate()).await.unwrap();
    let release = async {
        let has_token = async || redis.query(("EXISTS", "cache:e/nested.issue/1"));
        eventually("B has asked for the token", has_token).await;
        proxy.heal();
    };
    tokio::join!(b.scope(page(&db, &own, 1)), release).0.unwrap();
    assert_ne!(stored_page(&redis, 1).await, Some(Some(1)));
}

#[tokio::test]
async fn nothing_is_stored_after_a_gap() {
    let (redis, db) = (Redis::start(), Db::new());
    let proxy = Proxy::start(&redis);
    let (a, b) = (join(redis.config()).await, join(proxy.config()).await);
    db.hold(1);
    let interfere = async {
        db.until_loads(1).await;
        proxy.silence(Traffic::Subscriptions);
        db.write(2);
        a.invalidate_tag(("product", 1)).await.unwrap();
        proxy.close(Traffic::Subscriptions);
        catch_up(&b, &a).await;
        catch_up(&b, &a).await;
        db.release(1);
    };
    assert_eq!(tokio::join!(b.scope(shared(&db, 0)), interfere).0[0], (1, 1));
    for member in [&a, &b] {
        assert_eq!(member.scope(shared(&db, 0)).await[0], (1, 2));
    }
}

#[tokio::test]
async fn a_process_that_owes_an_invalidation_reads_nothing_that_was_made_from_the_entry() {
    let (redis, db, own) = (Redis::start(), Db::new(), Db::new());
    let a = join(redis.config()).await;
    a.scope(page(&db, &own, 1)).await.unwrap();
    redis.run(&["ACL", "SETUSER", "default", "-del"]);
    db.write(2);
    a.scope(issue_entry(&db, 1).invalidate()).await.unwrap_err();
    assert_eq!(a.scope(page(&db, &own, 1)).await, Ok(Some(2)));
    redis.run(&["ACL", "SETUSER", "default", "+del"]);
    until_nothing_is_owed(&a).await;
    assert_ne!(stored_page(&redis, 1).await, Some(Some(1)));
}

#[tokio::test]
async fn an_inner_entry_lasts_as_long_as_what_was_made_from_it() {
    #[cached(name = "nested.brief", ttl = 1, tags("brief"))]
    async fn brief() -> u8 {
        1
    }
    #[cached(ttl = "1h")]
    async fn lasting() -> u8 {
        brief().await
    }
    let redis = Redis::start();
    join(redis.config()).await.scope(lasting()).await;
    for key in ["cache:e/nested.brief/", r#"cache:t//"brief""#] {
        assert!(redis.query::<u64>(("TTL", key)) > 3000, "{key}");
    }
}

#[tokio::test]
async fn a_load_beside_the_fill_does_not_take_the_token_away() {
    let (redis, db, own) = (Redis::start(), Db::new(), Db::new());
    let (a, b) = (join(redis.config()).await, join(redis.config()).await);
    b.scope(issue(&db, 1)).await.unwrap();
    // As after an eviction: A makes a new fence while B still has its copy.
    redis.run(&["DEL", "cache:e/nested.issue/1"]);
    db.hold(2);
    let build = async {
        db.until_loads(2).await;
        b.scope(page(&db, &own, 1)).await.unwrap();
        db.release(2);
    };
    tokio::join!(a.scope(issue(&db, 1)), build).0.unwrap();
    assert_eq!(stored_page(&redis, 1).await, Some(Some(1)));
}

#[tokio::test]
async fn a_cluster_shares_and_invalidates_them() {
    let (cluster, db, own) = (Cluster::start().await, Db::new(), Db::new());
    let [a, b] = [(); 2].map(|()| patient_config(cluster.target()));
    let (a, b) = (join(a).await, join(b).await);
    let pages = async |member: &Runtime| {
        member.scope(join_all((0..50).map(|id| page(&db, &own, id)))).await
    };
    pages(&a).await;
    pages(&b).await;
    assert_eq!(own.loads(), 50);
    db.write(2);
    a.invalidate_many("nested.issue", (0..50).map(|id| (id,))).await.unwrap();
    assert!(pages(&a).await.iter().all(|row| *row == Ok(Some(2))));
    eventually("B is right", async || pages(&b).await.iter().all(|row| *row == Ok(Some(2)))).await;
}

#[tokio::test]
async fn they_are_not_copied_to_the_backup_but_can_be_stored_there() {
    let (mut primary, backup, db, own) = (Redis::start(), Redis::start(), Db::new(), Db::new());
    let config = primary.config().backup(backup.url());
    let (a, b) = (join(config.clone()).await, join(config).await);
    a.scope(page(&db, &own, 1)).await.unwrap();
    let is_passed_over = async || {
        let fields: Vec<String> = backup.query(("HKEYS", "cache:e/nested.page/1"));
        fields.iter().any(|field| field.starts_with('u'))
    };
    eventually("the copier has looked at it", is_passed_over).await;
    assert_eq!(stored_page(&backup, 1).await, None);

    primary.kill();
    until_redis_is(RedisState::Down, &a).await;
    until_redis_is(RedisState::Down, &b).await;
    for member in [&a, &b] {
        member.scope(page(&db, &own, 2)).await.unwrap();
    }
    assert_eq!((own.loads(), stored_page(&backup, 2).await), (2, Some(Some(1))));
    a.scope(issue_entry(&db, 2).invalidate()).await.unwrap_err();
    assert_eq!(stored_page(&backup, 2).await, None);
}

#[cached(ttl = "1h", skip(db), entry = counter_entry)]
async fn counter(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(ttl = "1h", skip(db))]
async fn shown(db: &Db, id: u32) -> Row {
    counter(db, id).await
}

#[tokio::test]
async fn ten_thousand_invalidations_with_late_messages_leave_no_old_value() {
    in_own_process(invalidate_under_traffic()).await;
}

/// Each row is written once in a round and judged before the next, since a later invalidation would
/// hide a lost one.
async fn invalidate_under_traffic() {
    const ROWS: u32 = 100;
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let (a, b) = (join(redis.config()).await, join(proxy.config()).await);
    let (dbs, stop) =
        ((0..ROWS).map(|_| Db::new()).collect::<Vec<_>>(), Arc::new(AtomicBool::new(false)));
    let traffic = (0..ROWS).map(|id| {
        let (db, stop) = (dbs[id as usize].clone(), stop.clone());
        tokio::spawn(b.scope(async move {
            while !stop.load(Relaxed) {
                shown(&db, id).await.unwrap();
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }))
    });
    let traffic: Vec<_> = traffic.collect();
    let mut random = fastrand::Rng::with_seed(1);
    for row in 2..102 {
        proxy.delay_replies(Traffic::Subscriptions, Duration::from_micros(random.u64(0..=5000)));
        let write = async |(id, db): (u32, &Db)| {
            db.write(row);
            a.scope(counter_entry(db, id).invalidate()).await.unwrap();
            // B's own copy of the outer value goes before it hears of the inner one.
            b.invalidate("redis::shown", (id,)).await.unwrap();
        };
        join_all((0..).zip(&*dbs).map(write)).await;
        catch_up(&b, &a).await;
        for member in [&b, &a] {
            let rows = member.scope(join_all((0..).zip(&*dbs).map(|(id, db)| shown(db, id)))).await;
            assert!(rows.iter().all(|it| *it == Ok(Some(row))), "{rows:?} after {row}");
        }
    }
    stop.store(true, Relaxed);
    futures_util::future::try_join_all(traffic).await.unwrap();
}

#[tokio::test]
async fn an_invalidation_that_the_process_itself_is_still_sending_counts() {
    let (redis, db, own) = (Redis::start(), Db::new(), Db::new());
    let a = join(redis.config()).await;
    a.scope(issue(&db, 1)).await.unwrap();
    let entry = "cache:e/nested.issue/1";
    let old: Vec<u8> = redis.query(("DUMP", entry));
    db.write(2);
    let mut invalidation = Box::pin(a.scope(issue_entry(&db, 1).invalidate()));
    // It is sent, and then not polled again.
    assert!(futures_util::FutureExt::now_or_never(&mut invalidation).is_none());
    eventually("Redis has it", async || !redis.query::<bool>(("EXISTS", entry))).await;

    // As if the load's read had overtaken it.
    redis.query::<()>(("RESTORE", entry, 60_000, &old[..]));
    own.hold(1);
    let land = async {
        own.until_loads(1).await;
        redis.run(&["DEL", entry]);
        own.release(1);
    };
    assert_eq!(tokio::join!(a.scope(page(&db, &own, 1)), land).0, Ok(Some(1)));
    invalidation.await.unwrap();
    assert_eq!(stored_page(&redis, 1).await, None);
}

#[tokio::test]
async fn an_old_copy_of_another_instantiation_under_the_same_key_counts() {
    #[cached(name = "nested.shaped", ttl = "1h", skip(db))]
    async fn shaped<const IS_OUTER: bool>(db: &Db) -> Row {
        if IS_OUTER { Box::pin(shaped::<false>(db)).await } else { db.read().await }
    }
    let (redis, db) = (Redis::start(), Db::new());
    let proxy = Proxy::start(&redis);
    let (a, b) = (join(redis.config()).await, join(proxy.config()).await);
    b.scope(shaped::<false>(&db)).await.unwrap();
    proxy.hold_replies(Traffic::Subscriptions);
    db.write(2);
    a.invalidate("nested.shaped", ()).await.unwrap();
    let published = || redis.command_counts()["publish"];
    let before = published();
    let release = async {
        eventually("B waits for its marker", async || published() > before).await;
        proxy.heal();
    };
    tokio::join!(b.scope(shaped::<true>(&db)), release).0.unwrap();
    assert_eq!(a.scope(shaped::<true>(&db)).await, Ok(Some(2)));
}
