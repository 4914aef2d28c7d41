//! Caches one query: in this process, or for the whole fleet when `REDIS_URL` is set.

use cache_runtime::{Config, cached};
use sqlx::SqlitePool;

#[cached(strategy = "logical_expire", ttl = 30, skip(db), entry = price_entry)]
async fn price(db: &SqlitePool, id: i64) -> sqlx::Result<Option<i64>> {
    println!("querying");
    sqlx::query_scalar("select price from products where id = $1").bind(id).fetch_optional(db).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = std::env::var("REDIS_URL").map(Config::redis).unwrap_or_default();
    cache_runtime::init(config).await?;
    let db = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::query("create table products as select 1 as id, 100 as price").execute(&db).await?;

    let (a, b) = tokio::try_join!(price(&db, 1), price(&db, 1))?; // two calls, one query
    println!("{a:?} {b:?}");

    sqlx::query("update products set price = 80 where id = 1").execute(&db).await?;
    price_entry(&db, 1).invalidate().await?; // in every process
    println!("{:?}", price(&db, 1).await?);
    Ok(())
}
