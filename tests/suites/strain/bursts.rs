//! A burst of invalidations on a real Redis drops only its own keys.

use std::time::Duration;

use cache_runtime::{Config, RedisState, Runtime, cached};
use cache_tests::{Redis, eventually};
use futures_util::{StreamExt, stream};

use super::support::{in_own_process, join, keys, until_nothing_is_owed, until_redis_is};
use crate::flow::support::{Db, Row};

const STOCK: &str = "strain.stock";
const BYSTANDER: u32 = 1_000_000;

#[cached(name = "strain.stock", ttl = "1h", tier = "redis", skip(db), bloom(items = 100_000))]
async fn stock_level(db: &Db, _id: u32) -> Row {
    db.read().await
}

struct Burst {
    writer: Runtime,
    db: Db,
    size: u32,
}

impl Burst {
    /// Caches the burst's first and last keys and one beside it, and changes all their rows.
    async fn prepare(redis: &Redis, config: Config, size: u32) -> Self {
        let burst = Self { writer: join(config).await, db: Db::new(), size };
        let builder = join(redis.config()).await;
        builder.build_filter(STOCK, stream::iter([0, size - 1, BYSTANDER])).await.unwrap();
        assert_eq!(burst.rows(&builder).await, [1, 1, 1]);
        burst.db.write(2);
        burst
    }

    async fn rows(&self, reader: &Runtime) -> [u64; 3] {
        let row = async |id| reader.scope(stock_level(&self.db, id)).await.unwrap().unwrap();
        [row(0).await, row(self.size - 1).await, row(BYSTANDER).await]
    }

    /// Returns how many Redis took.
    async fn send(&self) -> usize {
        let sends = stream::iter(keys(0..self.size)).map(|key| self.writer.invalidate(STOCK, key));
        sends.buffer_unordered(256).filter(|sent| std::future::ready(sent.is_ok())).count().await
    }

    async fn drops_only_its_keys(&self, reader: &Runtime) {
        until_nothing_is_owed(&self.writer).await;
        assert_eq!(self.rows(reader).await, [2, 2, 1]);
        assert_eq!(self.writer.health().widened_invalidations, 0);
    }
}

#[tokio::test]
async fn when_each_is_to_be_repeated() {
    in_own_process(async {
        let redis = Redis::start();
        let repeating = redis.config().invalidate_again_after(Duration::from_secs(3));
        let burst = Burst::prepare(&redis, repeating, 12_000).await;
        assert_eq!(burst.send().await, 12_000);
        let reader = join(redis.config()).await;
        burst.drops_only_its_keys(&reader).await;
        assert_eq!(reader.has_filter(STOCK).await, Ok(true));
    })
    .await;
}

#[tokio::test]
async fn across_a_stall() {
    in_own_process(async {
        let redis = Redis::start();
        let config = redis.config().redis_timeout(Duration::from_millis(500));
        let burst = Burst::prepare(&redis, config, 30_000).await;
        redis.freeze();
        assert_eq!(burst.send().await, 0);
        redis.thaw();
        until_nothing_is_owed(&burst.writer).await;
        let reader = join(redis.config()).await;
        burst.drops_only_its_keys(&reader).await;
        assert_eq!(reader.has_filter(STOCK).await, Ok(true));
    })
    .await;
}

#[tokio::test]
async fn before_a_restart_that_loses_it() {
    in_own_process(async {
        let mut redis = Redis::start();
        let burst = Burst::prepare(&redis, redis.config(), 11_000).await;
        redis.run(&["SAVE"]);
        assert_eq!(burst.send().await, 11_000);
        redis.kill();
        until_redis_is(RedisState::Down, &burst.writer).await;
        redis.restart();
        let reader = join(redis.config()).await;
        eventually("the replay", async || burst.rows(&reader).await[..2] == [2, 2]).await;
        // Not the filter: one from a snapshot is always dropped.
        burst.drops_only_its_keys(&reader).await;
    })
    .await;
}
