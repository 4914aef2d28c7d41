//! Which arguments a pinned key reloads with.

use cache_runtime::cached;

use crate::flow::support::{Db, Mood, Row, World, pass};

on!(alone, memory: [
    a_call_that_loads_brings_its_arguments,
    so_do_refresh_and_set,
    after_a_failed_reload_the_next_call_does,
]);

/// Each `Db` stands for a credential.
#[cached(strategy = "never_expire", refresh_every = 10, skip(db), entry = rates_entry)]
async fn rates(db: &Db) -> Row {
    db.read().await
}

async fn a_call_that_loads_brings_its_arguments(world: World) {
    let (runtime, old, new) = (world.join().await, Db::new(), Db::new());
    runtime.scope(rates(&old)).await.unwrap();
    old.set(Mood::Failing);
    // The call meets the pin's own reload, and must not get its error.
    old.hold(2);
    runtime.scope(rates_entry(&new).invalidate()).await.unwrap();
    old.until_loads(2).await;
    let (row, ()) = tokio::join!(runtime.scope(rates(&new)), async { old.release(2) });
    assert_eq!(row, Ok(Some(1)));
    new.write(2);
    pass(11_000).await;
    assert_eq!(runtime.scope(rates(&old)).await, Ok(Some(2)));
}

async fn so_do_refresh_and_set(world: World) {
    let (runtime, first, second, third) = (world.join().await, Db::new(), Db::new(), Db::new());
    runtime.scope(rates(&first)).await.unwrap();
    runtime.scope(rates_entry(&second).refresh()).await.unwrap();
    second.write(2);
    pass(11_000).await;
    assert_eq!(runtime.scope(rates(&first)).await, Ok(Some(2)));

    runtime.scope(rates_entry(&third).set(Ok(Some(9)))).await.unwrap();
    assert_eq!(third.loads(), 0);
    third.write(3);
    pass(11_000).await;
    assert_eq!((runtime.scope(rates(&first)).await, first.loads()), (Ok(Some(3)), 1));
}

async fn after_a_failed_reload_the_next_call_does(world: World) {
    let (runtime, old, new) = (world.join().await, Db::new(), Db::new());
    runtime.scope(rates(&old)).await.unwrap();
    old.set(Mood::Failing);
    pass(60_000).await;
    new.write(2);
    assert_eq!(runtime.scope(rates(&new)).await, Ok(Some(1)));
    pass(60_000).await;
    assert_eq!(runtime.scope(rates_entry(&old).peek()).await.unwrap().value, Some(2));
}
