//! Cached functions that call each other under `max_concurrent = 1`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_runtime::testing::Fleet;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;

use super::*;

const FIB_80: u64 = 23_416_728_348_467_685;

fn one_at_a_time() -> Config {
    let one = || guards().max_concurrent(1);
    guarded(one()).origin("guards.left", one()).origin("guards.right", one())
}

/// Fails well before `takeover_after` could end a deadlock.
async fn promptly<T>(calls: impl Future<Output = T>) -> T {
    timeout(2 * SECOND, calls).await.expect("a deadlock")
}

#[tokio::test(start_paused = true)]
async fn fib_80_takes_81_loads() {
    #[cached(skip(loads))]
    async fn fib(loads: &AtomicU64, n: u64) -> Result<u64, Fault> {
        loads.fetch_add(1, Relaxed);
        if n < 2 {
            return Ok(n);
        }
        Ok(Box::pin(fib(loads, n - 1)).await? + Box::pin(fib(loads, n - 2)).await?)
    }
    let (rt, loads) = (Fleet::new().join(one_at_a_time()), AtomicU64::new(0));
    assert_eq!(promptly(rt.scope(fib(&loads, 80))).await, Ok(FIB_80));
    assert_eq!(loads.into_inner(), 81);
}

#[tokio::test(start_paused = true)]
async fn loads_in_tasks_of_their_own_inherit_the_permit() {
    #[cached(strategy = "logical_expire", name = "guards.fib")]
    async fn fib(n: u64) -> u64 {
        if n < 2 { n } else { boxed(n - 1).await + boxed(n - 2).await }
    }
    fn boxed(n: u64) -> BoxFuture<'static, u64> {
        fib(n).boxed()
    }
    let rt = testing::runtime_with(one_at_a_time());
    assert_eq!(promptly(rt.scope(fib(80))).await, FIB_80);
    assert_eq!(rt.stats().function("guards.fib").unwrap().loads, 81);
}

#[cached(skip(db))]
async fn outer(db: &Db, id: u64) -> Option<u64> {
    sleep(ms(10)).await;
    patient(db, id).await
}

#[tokio::test(start_paused = true)]
async fn a_holder_overtakes_the_queued_caller_of_its_inner_key() {
    let (_entered, db) = (testing::runtime_with(one_at_a_time()).enter(), Db::default());
    let both = async { tokio::join!(biased; outer(&db, 1), patient(&db, 1)) };
    assert_eq!(promptly(both).await, (Some(1), Some(1)));
    assert_eq!(db.queries(), 1);
}

#[cached(origin = "guards.left")]
async fn left(id: u64, depth: u64) -> u64 {
    sleep(ms(10)).await;
    if depth == 0 { id } else { Box::pin(right(id, depth - 1)).await }
}

#[cached(origin = "guards.right")]
async fn right(id: u64, depth: u64) -> u64 {
    sleep(ms(10)).await;
    if depth == 0 { id } else { Box::pin(left(id, depth - 1)).await }
}

#[tokio::test(start_paused = true)]
async fn two_origins_may_call_each_other() {
    let _entered = testing::runtime_with(one_at_a_time()).enter();
    let lefts = join_all((0..10).map(|id| left(id, 3)));
    let rights = join_all((10..20).map(|id| right(id, 3)));
    let (lefts, rights) = promptly(async { tokio::join!(lefts, rights) }).await;
    assert_eq!([lefts, rights].concat(), (0..20).collect::<Vec<_>>());
}

#[cached(origin = "guards.unguarded", skip(db))]
async fn middle(db: &Db, id: u64) -> Option<u64> {
    sleep(ms(5)).await;
    patient(db, id).await
}

#[cached(skip(db))]
async fn over_middle(db: &Db, id: u64) -> Option<u64> {
    sleep(ms(10)).await;
    middle(db, id).await
}

#[tokio::test(start_paused = true)]
async fn a_holder_may_wait_for_a_load_that_needs_its_slot() {
    let (_entered, db) = (testing::runtime_with(one_at_a_time()).enter(), Db::default());
    let both = async { tokio::join!(biased; over_middle(&db, 1), middle(&db, 1)) };
    assert_eq!(promptly(both).await, (Some(1), Some(1)));
    assert_eq!(db.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn so_may_holders_in_two_processes() {
    let (fleet, db) = (Fleet::new(), Db::default());
    let [a, b] = [(); 2].map(|()| fleet.join(one_at_a_time()));
    let calls = async {
        tokio::join!(
            biased;
            a.scope(over_middle(&db, 1)),
            b.scope(over_middle(&db, 2)),
            a.scope(middle(&db, 2)),
            b.scope(middle(&db, 1)),
        )
    };
    assert_eq!(promptly(calls).await, (Some(1), Some(2), Some(2), Some(1)));
}

#[tokio::test(start_paused = true)]
async fn nested_loads_obey_a_limit_whose_holders_are_at_work() {
    let (_entered, db) = (testing::runtime_with(one_at_a_time()).enter(), Db::taking(ms(50)));
    promptly(join_all((0..20).map(|id| middle(&db, id)))).await;
    assert_eq!((db.queries(), db.state().peak), (20, 1));
}
