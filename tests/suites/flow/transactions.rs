//! Only committed rows are ever cached.

use cache_runtime::{cached, transaction};
use cache_tests::eventually;
use futures_util::FutureExt;

use super::support::{Db, Row, World, pass};

on!(alone, memory, redis: [only_the_committed_row_is_cached, a_panic_still_invalidates]);

#[cached(strategy = "logical_expire", skip(db), ttl = 600, entry = row_entry)]
async fn row(db: &Db, _id: u32) -> Row {
    db.read().await
}

async fn only_the_committed_row_is_cached(world: World) {
    let (a, b) = world.pair().await;
    for (id, commits) in [(1, true), (2, false)] {
        let (committed, uncommitted) = (Db::new(), Db::new());
        a.scope(row(&committed, id)).await.unwrap();
        let (to_reader, mut requests) =
            tokio::sync::mpsc::channel::<tokio::sync::oneshot::Sender<Row>>(1);
        let reader = b.scope(async {
            while let Some(reply) = requests.recv().await {
                reply.send(row(&committed, id).await).unwrap();
            }
        });
        let writer = a.scope(transaction(async {
            let to_reader = to_reader;
            uncommitted.write(2);
            assert_eq!(row(&uncommitted, id).await, Ok(Some(2)));
            transaction(row_entry(&uncommitted, id).invalidate()).await.unwrap();
            row_entry(&uncommitted, id).set(Ok(Some(2))).await.unwrap();
            assert_eq!(row_entry(&uncommitted, id).refresh().await, Ok(Some(2)));
            let (reply, answer) = tokio::sync::oneshot::channel();
            to_reader.send(reply).await.unwrap();
            assert_eq!((answer.await.unwrap(), committed.loads()), (Ok(Some(1)), 1));
            if commits {
                committed.write(2);
            }
            "output"
        }));
        assert_eq!(tokio::join!(writer, reader).0, "output");
        world.deliver(&a, &b).await;
        for runtime in [&a, &b] {
            assert_eq!(
                runtime.scope(row(&committed, id)).await,
                Ok(Some(if commits { 2 } else { 1 }))
            );
        }
        assert_eq!(committed.loads(), 2);
    }
}

async fn a_panic_still_invalidates(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    b.scope(row(&db, 1)).await.unwrap();
    let own = db.clone();
    let writer = tokio::spawn(a.scope(transaction(async move {
        row_entry(&own, 1).invalidate().await.unwrap();
        own.write(2);
        panic!("after the commit, on purpose");
    })));
    assert!(writer.await.is_err());
    eventually("the new row", async || b.scope(row(&db, 1)).await == Ok(Some(2))).await;
}

#[test]
fn a_dropped_transaction_invalidates_again_for_a_late_commit() {
    World::memory(async |world| {
        let ((a, b), db) = (world.pair().await, Db::new());
        b.scope(row(&db, 1)).await.unwrap();
        let writer = a.scope(transaction(async {
            row_entry(&db, 1).invalidate().await.unwrap();
            std::future::pending::<()>().await;
        }));
        assert!(writer.now_or_never().is_none());
        pass(100).await;
        assert_eq!((b.scope(row(&db, 1)).await, db.loads()), (Ok(Some(1)), 2));
        db.write(2);
        pass(1_000).await;
        assert_eq!(b.scope(row(&db, 1)).await, Ok(Some(2)));
    });
}
