//! Values with very many dependencies.

use cache_runtime::cached;
use cache_tests::Logs;

use crate::flow::support::{Db, World, stats};

on!(memory, redis: [
    a_thousand_tagged_entries_are_exact,
]);

#[cached(name = "limits.cell", ttl = "1h", tier = "local", skip(db), tags(("cell", id)))]
async fn cell(db: &Db, id: u32) -> u64 {
    _ = id;
    db.read().await.unwrap().unwrap()
}

#[cached(name = "limits.total", ttl = "1h", skip(db))]
async fn total(db: &Db, cells: u32) -> u64 {
    let mut sum = 0;
    for id in 0..cells {
        sum += cell(db, id).await;
    }
    sum
}

async fn a_thousand_tagged_entries_are_exact(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(total(&db, 1000)).await;
    b.scope(total(&db, 1000)).await;
    db.write(2);
    a.invalidate_many("limits.cell", (1000..3000).map(|id| (id,))).await.unwrap();
    world.deliver(&a, &b).await;
    for member in [&a, &b, &world.join().await] {
        assert_eq!((member.scope(total(&db, 1000)).await, db.loads()), (1000, 1000));
    }
    b.invalidate_tag(("cell", 999)).await.unwrap();
    world.deliver(&b, &a).await;
    assert_eq!(a.scope(total(&db, 1000)).await, 1001);
    assert_eq!(b.scope(total(&db, 1000)).await, 1001);
}

#[test]
fn past_the_limit_a_value_stays_in_its_process_until_any_invalidation() {
    #[cached(name = "limits.report", ttl = "1h", skip(db))]
    async fn report(db: &Db) -> u64 {
        total(db, 6000).await
    }
    let logs = Logs::capture();
    World::memory(async |world| {
        let ((a, b), db) = (world.pair().await, Db::new());
        for _ in 0..2 {
            assert_eq!(a.scope(report(&db)).await, 6000);
        }
        let total = stats(&a, "limits.total");
        assert_eq!((total.loads, total.unshared, stats(&a, "limits.report").unshared), (1, 1, 1));
        db.write(2);
        for (id, sum) in [(0, 6001), (5999, 6002)] {
            b.invalidate("limits.cell", (id,)).await.unwrap();
            assert_eq!(a.scope(report(&db)).await, sum);
        }
    });
    assert!(!logs.containing(&["limits.total", "more than 10000 entries and tags"]).is_empty());
}
