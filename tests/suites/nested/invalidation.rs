//! Whatever invalidates an entry reaches the values that were made from it.

use cache_runtime::{FunctionConfig, Runtime, cached, warm};
use cache_tests::eventually;

use super::{issue, issue_entry, page, page_entry};
use crate::flow::support::{Db, Mood, Row, World, pass, stats};

on!(alone, memory, redis: [
    every_kind_of_invalidation_reaches_every_tier_at_any_depth,
    an_unrelated_invalidation_drops_nothing,
    an_invalidation_during_the_outer_load_keeps_it_out,
    an_absent_entry_a_set_value_and_a_peek_count,
    propagate_false_exempts_a_function,
    uncached_reaches_the_origin,
    a_pinned_value_is_reloaded_without_a_call,
    a_kept_error_goes_with_what_it_was_made_from,
    a_function_that_is_switched_off_passes_on_what_it_used,
]);

#[derive(Clone, Copy, Debug)]
enum Change {
    Invalidate,
    Expire,
    Set,
    Refresh,
    Tag,
    Clear,
}

/// Three functions, each made from the one before, with these options.
macro_rules! chains {
    ($($chain:ident: ($($inner:tt)*) ($($middle:tt)*) ($($outer:tt)*);)*) => {
        $(mod $chain {
            use super::{Change, Db, Row, cached};

            #[cached(skip(db), tags(("chain", id)), entry = inner_entry, $($inner)*)]
            async fn inner(db: &Db, id: u32) -> Row {
                _ = id;
                db.read().await
            }

            #[cached(skip(db), $($middle)*)]
            async fn middle(db: &Db, id: u32) -> Row {
                inner(db, id).await
            }

            #[cached(skip(db), $($outer)*)]
            pub async fn outer(db: &Db, id: u32) -> Row {
                middle(db, id).await
            }

            pub async fn apply(change: Change, db: &Db, id: u32) {
                let (entry, runtime) = (inner_entry(db, id), cache_runtime::runtime());
                match change {
                    Change::Invalidate => entry.invalidate().await.unwrap(),
                    Change::Expire => entry.expire().await.unwrap(),
                    Change::Set => entry.set(db.read().await).await.unwrap(),
                    Change::Refresh => _ = entry.refresh().await.unwrap(),
                    Change::Tag => runtime.invalidate_tag(("chain", id)).await.unwrap(),
                    Change::Clear => runtime.clear(concat!(stringify!($chain), "::inner")).await.unwrap(),
                }
            }
        })*

        async fn every_kind_of_invalidation_reaches_every_tier_at_any_depth(world: World) {
            use Change::{Clear, Expire, Invalidate, Refresh, Set, Tag};
            let (a, b) = world.pair().await;
            $(for (id, change) in (0..).zip([Invalidate, Expire, Set, Refresh, Tag, Clear]) {
                let (db, case) = (Db::new(), format!("{change:?} in {}", stringify!($chain)));
                for member in [&a, &b] {
                    assert_eq!(member.scope($chain::outer(&db, id)).await, Ok(Some(1)), "{case}");
                }
                db.write(2);
                for member in [&a, &b] {
                    assert_eq!(member.scope($chain::outer(&db, id)).await, Ok(Some(1)), "{case}");
                }
                a.scope($chain::apply(change, &db, id)).await;
                assert_eq!(a.scope($chain::outer(&db, id)).await, Ok(Some(2)), "{case}");
                world.deliver(&a, &b).await;
                assert_eq!(b.scope($chain::outer(&db, id)).await, Ok(Some(2)), "{case}");
            })*
        }
    };
}

chains! {
    both: (ttl = "1h") (ttl = "1h") (ttl = "1h");
    remote: (ttl = "1h", tier = "redis") (ttl = "1h", tier = "redis") (ttl = "1h", tier = "redis");
    local_inside: (ttl = "1h", tier = "local") (ttl = "1h") (ttl = "1h", tier = "redis");
    local_between: (ttl = "1h", tier = "redis") (ttl = "1h", tier = "local") (strategy = "never_expire");
    background: (ttl = "1h", strategy = "logical_expire") (strategy = "never_expire") (ttl = "1h", tier = "local");
}

async fn an_unrelated_invalidation_drops_nothing(world: World) {
    let ((a, b), db, own) = (world.pair().await, Db::new(), Db::new());
    for member in [&a, &b] {
        member.scope(page(&db, &own, 1)).await.unwrap();
        member.scope(page(&db, &own, 2)).await.unwrap();
    }
    assert_eq!((db.loads(), own.loads()), (2, 2));
    a.scope(issue_entry(&db, 2).invalidate()).await.unwrap();
    a.invalidate_tag(("issue", 2)).await.unwrap();
    world.deliver(&a, &b).await;
    let before = stats(&b, "nested.page").local_hits;
    b.scope(page(&db, &own, 1)).await.unwrap();
    if !matches!(world, World::Alone) {
        world.join().await.scope(page(&db, &own, 1)).await.unwrap();
    }
    assert_eq!((own.loads(), stats(&b, "nested.page").local_hits), (2, before + 1));
}

async fn an_invalidation_during_the_outer_load_keeps_it_out(world: World) {
    let ((a, b), db, own) = (world.pair().await, Db::new(), Db::new());
    let call = |member: &Runtime| {
        let (db, own) = (db.clone(), own.clone());
        tokio::spawn(member.scope(async move { page(&db, &own, 1).await }))
    };
    own.hold(1);
    let early = call(&b);
    own.until_loads(1).await;
    db.write(2);
    a.scope(issue_entry(&db, 1).invalidate()).await.unwrap();
    world.deliver(&a, &b).await;
    let late = call(&b);
    tokio::task::yield_now().await;
    own.release(1);
    assert_eq!((early.await.unwrap(), late.await.unwrap()), (Ok(Some(1)), Ok(Some(2))));
    assert_eq!(call(&a).await.unwrap(), Ok(Some(2)));
}

async fn an_absent_entry_a_set_value_and_a_peek_count(world: World) {
    #[cached(ttl = "1h", skip(db))]
    async fn peeking(db: &Db, id: u32) -> Option<u64> {
        issue_entry(db, id).peek().await?.value
    }
    let ((a, b), db, own) = (world.pair().await, Db::new(), Db::new());
    db.write(None);
    a.scope(issue_entry(&db, 2).set(Ok(Some(5)))).await.unwrap();
    a.scope(warm([(issue_entry(&db, 3), Ok(Some(6)))]).into_future()).await;
    a.scope(issue(&db, 4)).await.unwrap();
    world.deliver(&a, &b).await;
    for (id, row) in [(1, None), (2, Some(5)), (3, Some(6))] {
        for member in [&b, &a] {
            assert_eq!(member.scope(page(&db, &own, id)).await, Ok(row));
        }
    }
    assert_eq!((b.scope(peeking(&db, 4)).await, own.loads()), (None, 3));

    db.write(7);
    a.invalidate_many("nested.issue", [(1,), (2,), (3,)]).await.unwrap();
    a.scope(issue_entry(&db, 4).set(Ok(Some(7)))).await.unwrap();
    world.deliver(&a, &b).await;
    for id in 1..=3 {
        assert_eq!(b.scope(page(&db, &own, id)).await, Ok(Some(7)));
    }
    assert_eq!(b.scope(peeking(&db, 4)).await, Some(7));
}

#[cached(name = "nested.token", ttl = "1h", skip(db), propagate = false)]
async fn token(db: &Db) -> Row {
    issue(db, 0).await
}

#[cached(ttl = "1h", skip(db), entry = signed_entry)]
async fn signed(db: &Db) -> Row {
    token(db).await
}

async fn propagate_false_exempts_a_function(world: World) {
    let exempt = FunctionConfig::default().propagate(false);
    let runtime = world.join_with(|config| config.function("nested.issue", exempt)).await;
    let (db, own) = (Db::new(), Db::new());
    runtime.scope(page(&db, &own, 1)).await.unwrap();
    db.write(2);
    runtime.clear("nested.issue").await.unwrap();
    assert_eq!(runtime.scope(page(&db, &own, 1)).await, Ok(Some(1)));

    let runtime = world.join().await;
    assert_eq!(runtime.scope(signed(&db)).await, Ok(Some(2)));
    db.write(3);
    assert_eq!(runtime.scope(signed_entry(&db).uncached()).await, Ok(Some(2)));
    runtime.clear("nested.issue").await.unwrap();
    assert_eq!(runtime.scope(token(&db)).await, Ok(Some(3)));
    assert_eq!(runtime.scope(signed(&db)).await, Ok(Some(2)));
}

async fn uncached_reaches_the_origin(world: World) {
    #[cached(strategy = "logical_expire", skip(db), entry = site_entry)]
    async fn site(db: &Db) -> Row {
        background::outer(db, 9).await
    }
    let (runtime, db, own) = (world.join().await, Db::new(), Db::new());
    runtime.scope(page(&db, &own, 1)).await.unwrap();
    runtime.scope(site(&db)).await.unwrap();
    db.write(2);
    assert_eq!(runtime.scope(page_entry(&db, &own, 1).uncached()).await, Ok(Some(2)));
    assert_eq!(runtime.scope(site_entry(&db).uncached()).await, Ok(Some(2)));
    assert_eq!(runtime.scope(issue(&db, 1)).await, Ok(Some(1)));
}

async fn a_pinned_value_is_reloaded_without_a_call(world: World) {
    #[cached(strategy = "never_expire", refresh_every = "1d", skip(db), entry = menu_entry)]
    async fn menu(db: &Db) -> Row {
        issue(db, 1).await
    }
    let ((a, b), db) = (world.pair().await, Db::new());
    b.scope(menu(&db)).await.unwrap();
    for row in 2..4 {
        db.write(row);
        a.scope(issue_entry(&db, 1).invalidate()).await.unwrap();
        let peek = async || a.scope(menu_entry(&db).peek()).await.and_then(|found| found.value);
        eventually("it is reloaded", async || peek().await == Some(row)).await;
    }
}

async fn a_kept_error_goes_with_what_it_was_made_from(world: World) {
    #[cached(ttl = "1h", error_ttl = "1h", skip(db))]
    async fn required(db: &Db) -> Result<u64, &'static str> {
        issue(db, 1).await.unwrap().ok_or("absent")
    }
    let (runtime, db) = (world.join().await, Db::new());
    db.write(None);
    assert_eq!(runtime.scope(required(&db)).await, Err("absent"));
    db.write(2);
    assert_eq!(runtime.scope(required(&db)).await, Err("absent"));
    runtime.scope(issue_entry(&db, 1).invalidate()).await.unwrap();
    assert_eq!(runtime.scope(required(&db)).await, Ok(2));
}

async fn a_function_that_is_switched_off_passes_on_what_it_used(world: World) {
    let off = FunctionConfig::default().enabled(false);
    let (runtime, db) = (world.join_with(|it| it.function("both::middle", off)).await, Db::new());
    runtime.scope(both::outer(&db, 1)).await.unwrap();
    db.write(2);
    assert_eq!(runtime.scope(both::outer(&db, 1)).await, Ok(Some(1)));
    runtime.scope(both::apply(Change::Invalidate, &db, 1)).await;
    assert_eq!(runtime.scope(both::outer(&db, 1)).await, Ok(Some(2)));
}

#[test]
fn time_does_not_pass_upwards() {
    #[cached(ttl = 1, skip(db))]
    async fn brief(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = "1h", tier = "redis", skip(db))]
    async fn lasting(db: &Db) -> Row {
        brief(db).await
    }
    World::memory(async |world| {
        let (runtime, db) = (world.join().await, Db::new());
        runtime.scope(lasting(&db)).await.unwrap();
        db.write(2);
        pass(60_000).await;
        assert_eq!(runtime.scope(brief(&db)).await, Ok(Some(2)));
        db.set(Mood::Failing);
        assert_eq!(runtime.scope(lasting(&db)).await, Ok(Some(1)));
    });
}
