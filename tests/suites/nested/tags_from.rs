//! Tags that only the value knows.

use cache_runtime::{Runtime, cached, warm};

use crate::flow::support::{Db, World, start_call};

on!(alone, memory, redis: [
    a_tag_from_the_value_drops_it_and_what_was_made_from_it,
    a_tag_invalidated_during_the_load_keeps_the_value_out,
    a_set_or_warmed_value_carries_them_too,
    a_tag_that_cannot_be_serialized_keeps_the_value_out,
]);

/// Each product's id, and its price.
type Listing = Vec<(u32, u64)>;

fn products(listing: &Listing) -> impl Iterator<Item = (&'static str, u32)> {
    listing.iter().map(|&(id, _)| ("product", id))
}

async fn load(db: &Db) -> Listing {
    let price = db.read().await.unwrap().unwrap();
    vec![(1, price), (2, price)]
}

#[cached(ttl = "1h", skip(db), entry = shared_entry,
    tags_from = |listing| listing.iter().map(|it| ("product", it.0)).collect::<Vec<_>>())]
pub(super) async fn shared(db: &Db, _page: u32) -> Listing {
    load(db).await
}

#[cached(ttl = "1h", strategy = "logical_expire", tier = "redis", skip(db), tags_from = products)]
async fn remote(db: &Db) -> Listing {
    load(db).await
}

#[cached(ttl = "1h", tier = "local", skip(db), tags_from = products)]
async fn local(db: &Db) -> Listing {
    load(db).await
}

async fn price(db: &Db, which: u8) -> u64 {
    match which {
        0 => shared(db, 0).await[0].1,
        1 => remote(db).await[0].1,
        _ => local(db).await[0].1,
    }
}

#[cached(ttl = "1h", skip(db))]
async fn outer(db: &Db, which: u8) -> u64 {
    price(db, which).await
}

async fn invalidate(world: &World, (a, b): (&Runtime, &Runtime), id: u32) {
    a.invalidate_tag(("product", id)).await.unwrap();
    world.deliver(a, b).await;
}

async fn a_tag_from_the_value_drops_it_and_what_was_made_from_it(world: World) {
    let (a, b) = world.pair().await;
    for which in 0..3 {
        let db = Db::new();
        b.scope(outer(&db, which)).await;
        db.write(2);
        invalidate(&world, (&a, &b), 3).await;
        assert_eq!((b.scope(price(&db, which)).await, a.scope(outer(&db, which)).await), (1, 1));
        invalidate(&world, (&a, &b), 2).await;
        assert_eq!((a.scope(outer(&db, which)).await, b.scope(price(&db, which)).await), (2, 2));
    }
}

async fn a_tag_invalidated_during_the_load_keeps_the_value_out(world: World) {
    let (a, b) = world.pair().await;
    for which in 0..3 {
        // The first load is disturbed by one of its tags, and the second by another's.
        let db = Db::new();
        for (load, id) in [(1, 2), (2, 3)] {
            db.hold(load);
            let loading = start_call!(b, outer(db, which));
            db.until_loads(load).await;
            db.write(2);
            invalidate(&world, (&a, &b), id).await;
            db.release(load);
            assert_eq!(loading.await.unwrap(), load as u64);
        }
        assert_eq!((a.scope(outer(&db, which)).await, b.scope(price(&db, which)).await), (2, 2));
        assert_eq!(db.loads(), 2);
    }
}

async fn a_set_or_warmed_value_carries_them_too(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(shared_entry(&db, 1).set(vec![(7, 70)])).await.unwrap();
    let report = a.scope(warm([(shared_entry(&db, 2), vec![(8, 80)])]).into_future()).await;
    assert_eq!(report.stored, 1);
    for (page, id) in [(1, 7), (2, 8)] {
        assert_eq!(b.scope(shared(&db, page)).await, [(id, u64::from(id) * 10)]);
        invalidate(&world, (&a, &b), id).await;
        assert_eq!(b.scope(shared(&db, page)).await, [(1, 1), (2, 1)]);
    }
}

async fn a_tag_that_cannot_be_serialized_keeps_the_value_out(world: World) {
    #[cached(ttl = "1h", skip(db), tags_from = |_| [std::time::UNIX_EPOCH - std::time::Duration::from_secs(1)])]
    async fn odd(db: &Db) -> Listing {
        load(db).await
    }
    let (runtime, db) = (world.join().await, Db::new());
    for loads in 1..3 {
        runtime.scope(odd(&db)).await;
        assert_eq!(db.loads(), loads);
    }
    assert_eq!(runtime.stats().function("odd").unwrap().unkeyed, 2);
}
