//! Guarantee 4: once an invalidation has succeeded, no new call gets an older value.

use std::time::Duration;

use cache_runtime::{Error, RedisFault, Runtime, cached};
use cache_tests::eventually;

use super::support::{Db, Mood, Row, World, pass, start_call};

on!(alone, memory, redis: [
    a_paused_load_loses_to_every_kind_of_invalidation,
    a_paused_refresh_loses_to_every_kind_of_invalidation,
    only_what_is_named_is_dropped,
    an_invalidated_value_does_not_stand_in,
    set_stores_a_value_for_the_fleet,
    refresh_replaces_the_value_and_keeps_it_on_failure,
    constant_invalidation_starves_no_caller,
    a_cancelled_invalidation_is_still_sent,
    bad_names_and_keys_are_errors,
    after_shutdown_calls_run_their_bodies,
]);

#[cached(name = "flow.locked", skip(db), ttl = 600, stale_if_error = 600, tags("all", ("id", id)), entry = locked_entry)]
async fn locked(db: &Db, id: u32) -> Row {
    db.read().await
}

#[cached(name = "flow.uncopied", skip(db), ttl = 600, tier = "redis", tags(("id", id)))]
async fn uncopied(db: &Db, id: u32) -> Row {
    db.read().await
}

#[cached(name = "flow.private", skip(db), ttl = 600, tier = "local", tags(("id", id)), entry = private_entry)]
async fn private(db: &Db, id: u32) -> Row {
    db.read().await
}

#[cached(name = "flow.logical", strategy = "logical_expire", skip(db), ttl = 600, tags(("id", id)), entry = logical_entry)]
async fn logical(db: &Db, id: u32) -> Row {
    db.read().await
}

#[derive(Clone, Copy, Debug)]
enum By {
    Key,
    Tag,
    Clear,
}

impl By {
    async fn invalidate(self, runtime: &Runtime, function: &str, id: u32) {
        let function = format!("flow.{function}");
        match self {
            Self::Key => runtime.invalidate(&function, (id,)).await,
            Self::Tag => runtime.invalidate_tag(("id", id)).await,
            Self::Clear => runtime.clear(&function).await,
        }
        .unwrap();
    }
}

/// Every way to invalidate, from either runtime, each with a key of its own.
fn ways<'a>(a: &'a Runtime, b: &'a Runtime) -> impl Iterator<Item = (u32, (By, &'a Runtime))> {
    (0..).zip([By::Key, By::Tag, By::Clear].into_iter().flat_map(move |by| [(by, a), (by, b)]))
}

async fn a_paused_load_loses_to_every_kind_of_invalidation(world: World) {
    let (a, b) = world.pair().await;
    macro_rules! check {
        ($($function:ident),+) => {$(
            for (old, offset) in [(Some(1), 0), (None, 10)] {
                for (id, (by, writer)) in ways(&a, &b) {
                    let (db, id) = (Db::new(), id + offset);
                    db.write(old);
                    db.hold(1);
                    let paused = start_call!(a, $function(db, id));
                    db.until_loads(1).await;
                    db.write(2);
                    by.invalidate(writer, stringify!($function), id).await;
                    if stringify!($function) == "private" {
                        world.deliver(writer, &a).await;
                    }
                    let case = format!("{} {by:?} {id}", stringify!($function));
                    for runtime in [&a, &b] {
                        assert_eq!(runtime.scope($function(&db, id)).await, Ok(Some(2)), "{case}");
                    }
                    db.release(1);
                    assert_eq!(paused.await.unwrap(), Ok(old), "{case}");
                    for runtime in [&a, &b] {
                        assert_eq!(runtime.scope($function(&db, id)).await, Ok(Some(2)), "{case}");
                    }
                }
            }
        )+};
    }
    check!(locked, uncopied, private, logical);
}

async fn a_paused_refresh_loses_to_every_kind_of_invalidation(world: World) {
    let (a, b) = world.pair().await;
    for (id, (by, writer)) in ways(&a, &b) {
        let db = Db::new();
        a.scope(logical(&db, id)).await.unwrap();
        a.scope(logical_entry(&db, id).expire()).await.unwrap();
        db.hold(2);
        a.scope(logical(&db, id)).await.unwrap();
        db.until_loads(2).await;
        db.write(2);
        by.invalidate(writer, "logical", id).await;
        // The refresh ends first, so that it has every chance to store its value.
        db.release(2);
        eventually("the refresh to end", async || a.health().refreshes == 0).await;
        world.deliver(writer, &a).await;
        for runtime in [&a, &b] {
            assert_eq!(runtime.scope(logical(&db, id)).await, Ok(Some(2)), "{by:?} {id}");
        }
    }
}

async fn only_what_is_named_is_dropped(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    let rows = async || {
        let rows = async { [locked(&db, 1).await, locked(&db, 2).await, logical(&db, 1).await] };
        world.deliver(&a, &b).await;
        b.scope(rows).await.map(|row| row.unwrap().unwrap())
    };
    assert_eq!(rows().await, [1, 1, 1]);
    db.write(2);
    a.invalidate("flow.locked", (2u8,)).await.unwrap();
    assert_eq!(rows().await, [1, 2, 1]);
    db.write(3);
    a.invalidate_tag(("id", 1i64)).await.unwrap();
    assert_eq!(rows().await, [3, 2, 3]);
    db.write(4);
    a.invalidate_tag("all").await.unwrap();
    assert_eq!(rows().await, [4, 4, 3]);
    db.write(5);
    a.clear("flow.logical").await.unwrap();
    assert_eq!(rows().await, [4, 4, 5]);
}

async fn an_invalidated_value_does_not_stand_in(world: World) {
    let (a, b) = world.pair().await;
    for (id, (by, writer)) in ways(&a, &b) {
        let db = Db::new();
        a.scope(locked(&db, id)).await.unwrap();
        a.scope(locked_entry(&db, id).expire()).await.unwrap();
        db.set(Mood::Failing);
        assert_eq!(a.scope(locked(&db, id)).await, Ok(Some(1)));
        by.invalidate(writer, "locked", id).await;
        world.deliver(writer, &a).await;
        assert!(a.scope(locked(&db, id)).await.is_err(), "{by:?} {id}");
    }
}

async fn set_stores_a_value_for_the_fleet(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    b.scope(locked(&db, 1)).await.unwrap();
    db.hold(2);
    let paused = start_call!(b, locked(db, 2));
    db.until_loads(2).await;
    for id in [1, 2] {
        a.scope(locked_entry(&db, id).set(Ok(Some(7)))).await.unwrap();
    }
    db.release(2);
    paused.await.unwrap().unwrap();
    world.deliver(&a, &b).await;
    for (runtime, id) in [(&a, 1), (&a, 2), (&b, 1), (&b, 2)] {
        assert_eq!(runtime.scope(locked(&db, id)).await, Ok(Some(7)));
    }
    a.scope(private_entry(&db, 1).set(Ok(None))).await.unwrap();
    assert_eq!((a.scope(private(&db, 1)).await, db.loads()), (Ok(None), 2));
}

async fn refresh_replaces_the_value_and_keeps_it_on_failure(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    b.scope(logical(&db, 1)).await.unwrap();
    db.set(Mood::Failing);
    assert!(a.scope(logical_entry(&db, 1).refresh()).await.is_err());
    assert_eq!(a.scope(logical(&db, 1)).await, Ok(Some(1)));
    db.set(Mood::Working);
    db.write(2);
    assert_eq!(a.scope(logical_entry(&db, 1).uncached()).await, Ok(Some(2)));
    assert_eq!(a.scope(logical(&db, 1)).await, Ok(Some(1)));
    assert_eq!(a.scope(logical_entry(&db, 1).refresh()).await, Ok(Some(2)));
    world.deliver(&a, &b).await;
    for runtime in [&a, &b] {
        assert_eq!(runtime.scope(logical(&db, 1)).await, Ok(Some(2)));
    }
    assert_eq!(db.loads(), 4);
}

async fn constant_invalidation_starves_no_caller(world: World) {
    /// Every load is invalidated before it ends.
    #[cached(skip(db), entry = restless_entry)]
    async fn restless(db: &Db) -> Row {
        let row = db.read().await;
        cache_runtime::runtime().invalidate("restless", ()).await.unwrap();
        tokio::task::yield_now().await;
        row
    }
    let ((a, b), db) = (world.pair().await, Db::new());
    let mut calls = Vec::new();
    for runtime in [&a, &b].repeat(50) {
        calls.push(start_call!(runtime, restless(db)));
    }
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(Some(1)));
    }
    assert!(a.scope(restless_entry(&db).peek()).await.is_none());
}

async fn a_cancelled_invalidation_is_still_sent(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    b.scope(locked(&db, 1)).await.unwrap();
    db.write(2);
    _ = futures_util::FutureExt::now_or_never(a.invalidate("flow.locked", (1,)));
    eventually("the new row", async || b.scope(locked(&db, 1)).await == Ok(Some(2))).await;
}

async fn bad_names_and_keys_are_errors(world: World) {
    let runtime = world.join().await;
    let error = runtime.invalidate("flow.lokced", (1,)).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "no cached function is named `flow.lokced`; did you mean `flow.locked`?"
    );
    let error = runtime.invalidate("flow.locked", (1, 2)).await.unwrap_err();
    assert!(matches!(error, Error::KeyParts { expected: 1, given: 2, .. }), "{error}");
    let error = runtime.clear("logical").await.unwrap_err();
    assert!(matches!(error, Error::AmbiguousFunction { .. }), "{error}");
}

async fn after_shutdown_calls_run_their_bodies(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    locked(&db, 1).await.unwrap();
    runtime.shutdown().await;
    for row in [2, 3] {
        db.write(row);
        assert_eq!(locked(&db, 1).await, Ok(Some(row)));
    }
}

mod later {
    use super::*;

    on!(memory: [
        an_invalidation_is_repeated_for_a_lagging_replica,
        shutdown_sends_what_is_pending,
        an_unsent_invalidation_holds_here_and_is_replayed,
        a_full_replay_queue_collapses_into_clear,
    ]);

    async fn with_repeat(world: &World, db: &Db) -> (Runtime, Runtime) {
        let a =
            world.join_with(|config| config.invalidate_again_after(Duration::from_secs(2))).await;
        let b = world.join().await;
        a.invalidate("flow.locked", (1,)).await.unwrap();
        assert_eq!(b.scope(locked(db, 1)).await, Ok(Some(1)));
        db.write(2);
        assert_eq!(a.health().pending_invalidations, 1);
        (a, b)
    }

    async fn an_invalidation_is_repeated_for_a_lagging_replica(world: World) {
        let db = Db::new();
        let (a, b) = with_repeat(&world, &db).await;
        pass(1_900).await;
        assert_eq!(b.scope(locked(&db, 1)).await, Ok(Some(1)));
        pass(200).await;
        assert_eq!(b.scope(locked(&db, 1)).await, Ok(Some(2)));
        assert_eq!(a.health().pending_invalidations, 0);
    }

    async fn shutdown_sends_what_is_pending(world: World) {
        let db = Db::new();
        let (a, b) = with_repeat(&world, &db).await;
        a.shutdown().await;
        assert_eq!(b.scope(locked(&db, 1)).await, Ok(Some(2)));
    }

    async fn an_unsent_invalidation_holds_here_and_is_replayed(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        let World::Memory(fleet) = &world else { unreachable!() };
        b.scope(uncopied(&db, 1)).await.unwrap();
        fleet.cut_off(&a);
        db.write(2);
        assert_eq!(a.invalidate("flow.uncopied", (1,)).await, Err(Error::Redis(RedisFault::Down)));
        fleet.reconnect(&a);
        assert_eq!(a.scope(uncopied(&db, 1)).await, Ok(Some(2)));
        pass(1).await;
        assert_eq!(b.scope(uncopied(&db, 1)).await, Ok(Some(2)));
    }

    async fn a_full_replay_queue_collapses_into_clear(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        let World::Memory(fleet) = &world else { unreachable!() };
        b.scope(locked(&db, 501_999)).await.unwrap();
        b.scope(logical(&db, 7)).await.unwrap();
        fleet.cut_off(&a);
        db.write(2);
        a.invalidate_many("flow.locked", (0..502_000).map(|id| (id,))).await.unwrap_err();
        a.invalidate_tag(("id", 7)).await.unwrap_err();
        assert_eq!(a.health().pending_invalidations, 500_002);
        fleet.reconnect(&a);
        eventually("the replay", async || a.health().pending_invalidations == 0).await;
        assert_eq!(b.scope(locked(&db, 501_999)).await, Ok(Some(2)));
        assert_eq!(b.scope(logical(&db, 7)).await, Ok(Some(2)));
    }
}
