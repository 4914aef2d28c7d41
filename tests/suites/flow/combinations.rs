//! Every operation under every strategy and tier, with many options at once.

use cache_runtime::{cached, transaction, warm};
use cache_tests::eventually;

use super::support::{Db, Fault, Mood, Row, World};

macro_rules! combination {
    ($module:ident, $strategy:literal, $tier:literal, [$($store:ident),+], $($time:tt)*) => {
        mod $module {
            use super::*;

            on!($($store),+: [every_operation_shows_in_both_runtimes]);

            const NAME: &str = concat!("combined.", stringify!($module));

            #[cached(
                strategy = $strategy,
                tier = $tier,
                $($time)*,
                null_ttl = 600,
                name = NAME,
                version = 2,
                key(shop.to_lowercase(), id),
                secret,
                tags("combined", ("shop", shop.to_lowercase())),
                valid_if = id > 0,
                bloom(items = 1_000),
                weigh = |_| 8,
                clone_error = |fault| Fault(fault.0),
                timeout = 600,
                fallback = |_| Err(Fault(0)),
                entry = row_entry,
            )]
            async fn row(db: &Db, shop: &str, id: u32) -> Row {
                db.read().await
            }

            async fn every_operation_shows_in_both_runtimes(world: World) {
                let ((a, b), db) = (world.pair().await, Db::new());
                let _entered = a.enter();
                let entry = || row_entry(&db, "TEA", 1);
                let both_get = async |expected: Option<u64>| {
                    world.deliver(&a, &b).await;
                    for runtime in [&a, &b, &a, &b] {
                        assert_eq!(runtime.scope(row(&db, "Tea", 1)).await, Ok(expected));
                    }
                };

                assert_eq!(a.build_filter(NAME, [("tea", 1), ("tea", 2)]).await.unwrap(), 2);
                assert_eq!([row(&db, "tea", 0).await, row(&db, "tea", 3).await], [Ok(None), Ok(None)]);
                assert!(entry().peek().await.is_none());
                assert_eq!(db.loads(), 0);
                both_get(Some(1)).await;

                db.write(2);
                both_get(Some(1)).await;
                assert_eq!(entry().uncached().await, Ok(Some(2)));
                entry().invalidate().await.unwrap();
                both_get(Some(2)).await;
                db.write(None);
                a.invalidate(NAME, ("tea", 1)).await.unwrap();
                both_get(None).await;
                db.write(3);
                a.invalidate_tag(("shop", "tea")).await.unwrap();
                both_get(Some(3)).await;
                db.write(4);
                a.clear(NAME).await.unwrap();
                both_get(Some(4)).await;
                db.write(5);
                assert_eq!(entry().refresh().await, Ok(Some(5)));
                both_get(Some(5)).await;
                db.write(6);
                transaction(entry().set(Ok(Some(60)))).await.unwrap();
                both_get(Some(6)).await;

                db.write(7);
                entry().set(Ok(Some(7))).await.unwrap();
                assert_eq!(entry().peek().await.unwrap().value, Some(7));
                both_get(Some(7)).await;

                db.write(8);
                entry().expire().await.unwrap();
                for runtime in [&a, &b] {
                    let is_new = async || runtime.scope(row(&db, "tea", 1)).await == Ok(Some(8));
                    eventually("the reload", is_new).await;
                }

                // A pinned key may have been expired again after its reload.
                entry().set(Ok(Some(8))).await.unwrap();
                both_get(Some(8)).await;
                db.set(Mood::Failing);
                entry().refresh().await.unwrap_err();
                both_get(Some(8)).await;
                let pairs = [(entry(), Ok(Some(80))), (row_entry(&db, "tea", 2), Ok(Some(20)))];
                assert_eq!(warm(pairs).await.stored, 1);
                assert_eq!(row(&db, "tea", 2).await, Ok(Some(20)));
                both_get(Some(8)).await;
                a.invalidate_tag("combined").await.unwrap();
                row(&db, "tea", 1).await.unwrap_err();
            }
        }
    };
}

// On Redis, a stall of two seconds rightly drops a "local" value, so what is kept cannot be asserted.
combination!(mutex_both, "mutex", "both", [alone, memory, redis], ttl = 600, stale_if_error = 600);
combination!(mutex_redis, "mutex", "redis", [alone, memory, redis], ttl = "forever");
combination!(mutex_local, "mutex", "local", [alone, memory], ttl = 600, max_stale = 600);
combination!(
    logical_both,
    "logical_expire",
    "both",
    [alone, memory, redis],
    ttl = "forever",
    max_stale = "forever"
);
combination!(logical_redis, "logical_expire", "redis", [alone, memory, redis], ttl = 600);
combination!(logical_local, "logical_expire", "local", [alone, memory], ttl_from = |_| 600);
combination!(pinned_both, "never_expire", "both", [alone, memory, redis], refresh_every = "1h");
combination!(pinned_redis, "never_expire", "redis", [alone, memory, redis], refresh_every = "1h");
combination!(pinned_local, "never_expire", "local", [alone, memory], refresh_every = "forever");
