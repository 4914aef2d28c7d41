//! What is in Redis: the layout that later versions must read, and builds that disagree.

use std::collections::BTreeSet;

use cache_runtime::{Runtime, cached};
use cache_tests::{Child, Parent, Redis, patient_config};
use serde::{Deserialize, Serialize};

use super::support::{Db, Row};

#[cached(name = "flow.format", version = 3, skip(db), ttl = 600, max_stale = 60, tags(("shop", 1)))]
async fn laid_out(db: &Db, _text: &str, _number: i32) -> Row {
    db.read().await
}

#[tokio::test]
async fn the_layout_is_pinned() {
    let redis = Redis::start();
    let runtime = Runtime::new(redis.config().namespace("a:b")).await.unwrap();
    runtime.scope(laid_out(&Db::new(), "x", -7)).await.unwrap();
    let entry = r#"a:b:e/flow.format/"x":-7"#;
    assert_eq!(
        redis.keys(),
        ["a:b:c/flow.format", entry, "a:b:i/", "a:b:t//", r#"a:b:t//"shop":1"#]
    );

    let fields = || redis.query::<BTreeSet<String>>(("HKEYS", entry));
    let value = "v1:3:32229a6daceccfbc";
    assert_eq!(Vec::from_iter(fields()), [value]);
    let envelope: Vec<u8> = redis.query(("HGET", entry, value));
    let tags = b"\x92\0\x92\x92\xcf\0\0\0\x70\x6f\x68\x73\x48\x10\x90\0\0\0\x0f";
    assert_eq!(envelope[..envelope.len() - 4 - 58], [&[1], &tags[..]].concat());
    assert_eq!(envelope[envelope.len() - 18..][..2], [128, 2]);
    assert!((590..=660).contains(&redis.query::<i64>(("TTL", entry))));

    // A fence that was there before the load stays, since something else relies on it.
    redis.run(&["DEL", entry]);
    redis.run(&["HSET", entry, "f", "7"]);
    let runtime = Runtime::new(redis.config().namespace("a:b")).await.unwrap();
    runtime.scope(laid_out(&Db::new(), "x", -7)).await.unwrap();
    assert_eq!(Vec::from_iter(fields()), ["f", "n", "r1:3:32229a6daceccfbc", value]);
}

#[tokio::test]
async fn namespaces_and_databases_share_nothing() {
    let redis = Redis::start();
    let other_database = patient_config(format!("{}/1", redis.url()));
    let mut members = Vec::new();
    for (row, config) in
        (1..).zip([redis.config(), redis.config().namespace("other"), other_database])
    {
        let (runtime, db) = (Runtime::new(config).await.unwrap(), Db::new());
        db.write(row);
        assert_eq!(runtime.scope(laid_out(&db, "", 0)).await, Ok(Some(row)));
        members.push(runtime);
    }
    let mut channels: Vec<String> = redis.query(("PUBSUB", "CHANNELS", "*:m/?"));
    channels.sort();
    assert_eq!(channels, ["cache:m/0", "cache:m/1", "other:m/0"]);
}

/// Which of two builds this process plays.
fn is_new_build() -> bool {
    std::env::var_os("NEW_BUILD").is_some()
}

/// One type name with two sets of fields, as before and after a deploy.
#[derive(Clone, Debug, PartialEq)]
struct Range(u32, u32);

#[derive(Serialize, Deserialize)]
struct OldFields {
    min: u32,
    max: u32,
}

#[derive(Serialize, Deserialize)]
struct NewFields {
    max: u32,
    min: u32,
    step: Option<u32>,
}

impl Serialize for Range {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(min, max) = *self;
        if is_new_build() {
            NewFields { max, min, step: None }.serialize(serializer)
        } else {
            OldFields { min, max }.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Range {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if is_new_build() {
            NewFields::deserialize(deserializer).map(|it| Self(it.min, it.max))
        } else {
            OldFields::deserialize(deserializer).map(|it| Self(it.min, it.max))
        }
    }
}

#[cached(skip(db), ttl = 600, tier = "redis")]
async fn range(db: &Db) -> Range {
    db.read().await.unwrap();
    Range(1, 9)
}

#[tokio::test]
async fn two_builds_side_by_side_each_load_once_and_share_invalidations() {
    let db = Db::new();
    if let Some(mut parent) = Parent::connect() {
        loop {
            let url: String = parent.receive().await;
            let runtime = Runtime::new(patient_config(url)).await.unwrap();
            assert_eq!(runtime.scope(range(&db)).await, Range(1, 9));
            parent.send(&db.loads());
        }
    }
    let redis = Redis::start();
    let runtime = Runtime::new(redis.config()).await.unwrap();
    let mut new_build = Child::spawn_with(|command| _ = command.env("NEW_BUILD", "1"));
    for loads in [1, 2] {
        for _ in 0..5 {
            assert_eq!((runtime.scope(range(&db)).await, db.loads()), (Range(1, 9), loads));
            assert_eq!(new_build.ask::<usize>(&redis.url()).await, loads);
        }
        runtime.invalidate("stored_format::range", ()).await.unwrap();
    }
}
