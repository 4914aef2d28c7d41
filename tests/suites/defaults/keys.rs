//! Arguments that have one written key, and are not the same.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_runtime::{Runtime, cached};
use cache_tests::Redis;
use serde::{Serialize, Serializer};

use crate::flow::support::{Db, Mood, World, pass, start_call, stats};

on!(alone, memory, redis: [
    a_field_that_serde_skips_tells_keys_apart,
    an_invalidation_reaches_every_value_under_a_written_key,
    they_share_no_flight,
    the_order_of_a_map_counts_unless_it_is_a_hash_map,
]);

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Login {
    user: &'static str,
    #[serde(skip_serializing)]
    password: String,
}

fn login(password: impl Into<String>) -> Login {
    Login { user: "ann", password: password.into() }
}

/// The row is the password's length.
async fn check(db: &Db, login: &Login) -> Result<bool, String> {
    let row = db.read().await.map_err(|_| login.password.clone())?;
    Ok(row == Some(login.password.len() as u64))
}

#[cached(name = "keys.accepted", ttl = "1h", skip(db), entry = accepted_entry)]
async fn accepted(db: &Db, login: &Login) -> Result<bool, String> {
    check(db, login).await
}

#[cached(strategy = "never_expire", tier = "redis", secret, key(Some(vec![login])))]
async fn pinned(db: &Db, login: &Login) -> Result<bool, String> {
    check(db, login).await
}

async fn a_field_that_serde_skips_tells_keys_apart(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    for member in [&a, &b, &a] {
        for (password, is_right) in [("x", true), ("xy", false), (&"y".repeat(999), false)] {
            assert_eq!(member.scope(accepted(&db, &login(password))).await, Ok(is_right));
            assert_eq!(member.scope(pinned(&db, &login(password))).await, Ok(is_right));
        }
    }
    assert_eq!(db.loads(), 6);
}

async fn an_invalidation_reaches_every_value_under_a_written_key(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    // More than there are fields for, and than are kept without a sweep.
    let logins: Vec<_> = (1..=300).map(|length| login("x".repeat(length))).collect();
    let right = async |member: &Runtime| {
        let mut right = Vec::new();
        for login in &logins {
            let is_right = member.scope(accepted(&db, login)).await.unwrap();
            right.extend(is_right.then_some(login.password.len()));
        }
        right
    };
    assert_eq!((right(&a).await, right(&b).await), (vec![1], vec![1]));
    db.write(2);
    a.invalidate("keys.accepted", (login(""),)).await.unwrap();
    world.deliver(&a, &b).await;
    assert_eq!((right(&b).await, right(&a).await), (vec![2], vec![2]));

    db.write(3);
    a.scope(accepted_entry(&db, &logins[4]).set(Ok(true))).await.unwrap();
    world.deliver(&a, &b).await;
    assert_eq!(b.scope(accepted(&db, &logins[4])).await, Ok(true));
    assert_eq!(right(&a).await, [3, 5]);
}

async fn they_share_no_flight(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    db.hold(1);
    let right = start_call!(a, accepted(db, &login("x")));
    db.until_loads(1).await;
    assert_eq!(a.scope(accepted(&db, &login("xy"))).await, Ok(false));
    assert_eq!(b.scope(accepted(&db, &login("xyz"))).await, Ok(false));
    db.release(1);
    assert_eq!(right.await.unwrap(), Ok(true));
}

#[test]
fn they_share_no_stand_in_and_no_kept_error() {
    #[cached(ttl = 1, stale_if_error = "1h", error_ttl = "1h", skip(db))]
    async fn lenient(db: &Db, login: Login) -> Result<bool, String> {
        check(db, &login).await
    }
    World::memory(async |world| {
        let (runtime, db) = (world.join().await, Db::new());
        runtime.scope(lenient(&db, login("x"))).await.unwrap();
        pass(2000).await;
        db.set(Mood::Failing);
        for password in ["xy", "xyz"] {
            assert_eq!(runtime.scope(lenient(&db, login(password))).await, Err(password.into()));
        }
        assert_eq!(runtime.scope(lenient(&db, login("x"))).await, Ok(true));
    });
}

/// Columns and their directions, most significant first.
struct Sort(Vec<(&'static str, i8)>);

impl Serialize for Sort {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

async fn the_order_of_a_map_counts_unless_it_is_a_hash_map(world: World) {
    #[cached(name = "keys.sorted", ttl = "1h")]
    async fn first_column(by: HashMap<u8, Sort>) -> String {
        by[&0].0[0].0.into()
    }
    let (a, b) = world.pair().await;
    let sorts =
        |columns: [_; 2]| (0..20).map(|it| (it, Sort(columns.map(|it| (it, 1)).into()))).collect();
    for member in [&a, &b, &a] {
        assert_eq!(member.scope(first_column(sorts(["price", "name"]))).await, "price");
        assert_eq!(member.scope(first_column(sorts(["name", "price"]))).await, "name");
    }
    assert_eq!(stats(&a, "keys.sorted").loads, 2);
    a.invalidate("keys.sorted", (sorts(["name", "price"]),)).await.unwrap();
    a.scope(first_column(sorts(["price", "name"]))).await;
    assert_eq!(stats(&a, "keys.sorted").loads, 3);
}

#[tokio::test]
async fn redis_holds_the_written_key_a_bounded_hash_and_no_password() {
    #[derive(Hash, Serialize)]
    struct Id(u64);
    #[derive(Hash, Serialize)]
    struct Name(&'static str);
    #[cached(name = "keys.plain", ttl = "1h")]
    async fn plain(_id: Id, _name: Name, _page: Option<u8>) -> u64 {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        LOADS.fetch_add(1, Relaxed)
    }
    let (redis, db) = (Redis::start(), Db::new());
    let runtime = Runtime::new(redis.config()).await.unwrap();
    for attempt in 0..2000 {
        runtime.scope(accepted(&db, &login(format!("hunter{attempt}")))).await.unwrap();
    }
    let key = r#"cache:e/keys.accepted/(.user="ann")"#;
    assert!((200..=256).contains(&redis.query::<usize>(("HLEN", key))));
    let contents: Vec<Vec<u8>> = redis.query(("HGETALL", key));
    assert!(!String::from_utf8_lossy(&contents.concat()).contains("hunter"));
    assert!(runtime.hot_keys().await.iter().all(|hot| !hot.key.contains("hunter")));

    // A newtype's `Hash` adds nothing, so its values are where the first release kept them.
    runtime.scope(plain(Id(1), Name("a long name"), None)).await;
    let fields: Vec<String> =
        redis.query(("HKEYS", r#"cache:e/keys.plain/1:"a%20long%20name":none"#));
    assert!(matches!(&fields[..], [only] if !only.contains('#')), "{fields:?}");
}
