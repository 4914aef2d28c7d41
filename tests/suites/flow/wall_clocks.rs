//! Guarantee 3 in real processes whose wall clocks are 15 minutes ahead and behind.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use cache_runtime::{Runtime, cached};
use cache_tests::{Child, Parent, Redis, eventually, patient_config};
use serde::{Deserialize, Serialize};

use super::support::{Db, Row, start_call, waiting_processes};

const SHIFT: i64 = 15 * 60;
const BRIEF: Duration = Duration::from_secs(1);

#[cached(skip(db), ttl = 600)]
async fn lasting(db: &Db, _id: usize) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = BRIEF, jitter = 0, max_stale = 600, entry = brief_entry)]
async fn brief(db: &Db, _id: usize) -> Row {
    db.read().await
}

#[derive(Serialize, Deserialize)]
enum Ask {
    Lasting(usize),
    BriefAgeAndStaleness(usize),
}

fn unix_seconds() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed()
}

/// In a child: answers from an origin whose row is 9.
async fn serve(mut parent: Parent) {
    let url: String = parent.receive().await;
    let (runtime, db) = (Runtime::new(patient_config(url)).await.unwrap(), Db::new());
    let _entered = runtime.enter();
    db.write(9);
    parent.send(&unix_seconds());
    loop {
        match parent.receive().await {
            Ask::Lasting(id) => parent.send(&lasting(&db, id).await.unwrap()),
            Ask::BriefAgeAndStaleness(id) => {
                let peeked = brief_entry(&db, id).peek().await.unwrap();
                parent.send(&(peeked.age, peeked.stale));
            }
        }
    }
}

async fn shifted_children(redis: &Redis) -> Vec<Child> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("suites/flow/shifted_clock.c");
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut children = Vec::new();
    for shift in [SHIFT, -SHIFT] {
        let library = folder.path().join(format!("{shift}.so"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", &format!("-DSHIFT={shift}"), "-o"]).args([&library, &source]);
        assert!(cc.status().unwrap().success());
        let before = unix_seconds();
        let mut child = Child::spawn_with(|command| _ = command.env("LD_PRELOAD", &library));
        let theirs: i64 = child.ask(&redis.url()).await;
        assert!((before..=unix_seconds()).contains(&(theirs - shift)), "the clock is not shifted");
        children.push(child);
    }
    children
}

#[tokio::test]
async fn a_value_has_one_age_and_one_expiry_on_every_host() {
    if let Some(parent) = Parent::connect() {
        return serve(parent).await;
    }
    let (redis, db) = (Redis::start(), Db::new());
    let mut children = shifted_children(&redis).await;
    let runtime = Runtime::new(redis.config()).await.unwrap();
    let _entered = runtime.enter();

    // Stored by one and read by the others, ten minutes' freshness holds in both directions.
    for (writer, child) in children.iter_mut().enumerate() {
        assert_eq!(child.ask::<Option<u64>>(&Ask::Lasting(writer)).await, Some(9));
        assert_eq!(lasting(&db, writer).await, Ok(Some(9)));
    }
    lasting(&db, 2).await.unwrap();
    for (id, child) in children.iter_mut().enumerate() {
        assert_eq!(child.ask::<Option<u64>>(&Ask::Lasting(2)).await, Some(1));

        let began = Instant::now();
        brief(&db, id).await.unwrap();
        let stored = Instant::now();
        eventually("the expiry", async || {
            let least = stored.elapsed();
            let (age, stale): (Duration, bool) = child.ask(&Ask::BriefAgeAndStaleness(id)).await;
            assert!(stale || least < BRIEF, "still fresh after {least:?}");
            assert!(age < began.elapsed() + cache_tests::PATIENCE, "{age:?} old");
            stale
        })
        .await;
    }
}

#[tokio::test]
async fn no_lease_is_stolen() {
    if let Some(parent) = Parent::connect() {
        return serve(parent).await;
    }
    let (redis, db) = (Redis::start(), Db::new());
    let mut children = shifted_children(&redis).await;
    let runtime = Runtime::new(redis.config()).await.unwrap();
    db.hold(1);
    let holder = start_call!(runtime, lasting(db, 0));
    db.until_loads(1).await;
    for child in &mut children {
        child.send(&Ask::Lasting(0));
    }
    eventually("both to wait", async || waiting_processes(&redis) == 2).await;
    db.release(1);
    assert_eq!(holder.await.unwrap(), Ok(Some(1)));
    for child in &mut children {
        assert_eq!(child.receive::<Option<u64>>().await, Some(1));
    }
}
