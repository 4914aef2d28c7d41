//! Every query of the shop, and how each is cached or invalidated.

use cache_runtime::{cached, runtime, transaction, warm};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::query::Query;
use sqlx::{AnyPool, AssertSqlSafe, Row};

use crate::failure::{Failure, Result};

#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub struct Product {
    id: i64,
    name: String,
    category: String,
    cents: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub name: String,
    pub category: String,
    pub cents: u32,
    pub stock: u32,
}

#[expect(clippy::needless_pass_by_value, reason = "`try_map` hands over the row")]
fn product_of(row: AnyRow) -> sqlx::Result<Product> {
    Ok(Product {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        category: row.try_get("category")?,
        cents: row.try_get("cents")?,
    })
}

/// Each product is an entry, and one query loads all that are missing, for all who ask at once. Nobody
/// waits for a reload, and the filter keeps made-up ids from the database.
#[cached(
    name = "product", strategy = "logical_expire", ttl = 30, skip(db),
    batch(ids, by = |product| product.id, gather = "1ms"),
    bloom(items = 100_000), origin = "db", timeout = 2, entry = product_entry,
)]
pub async fn products(db: &AnyPool, ids: &[i64]) -> Result<Vec<Product>> {
    // SQLite has no `= any($1)`.
    let slots: Vec<_> = (1..=ids.len()).map(|slot| format!("${slot}")).collect();
    let sql = format!("select * from products where id in ({})", slots.join(", "));
    let query = ids.iter().fold(sqlx::query(AssertSqlSafe(sql)), Query::bind);
    Ok(query.try_map(product_of).fetch_all(db).await?)
}

/// With no copy in the process, every instance sees an order as soon as it is confirmed.
#[cached(
    name = "stock", strategy = "mutex", tier = "redis", ttl = 5, skip(db),
    origin = "db", timeout = 2, entry = stock_entry,
)]
pub async fn stock(db: &AnyPool, id: i64) -> Result<Option<i64>> {
    let query = sqlx::query_scalar("select stock from products where id = $1").bind(id);
    Ok(query.fetch_optional(db).await?)
}

/// One instance reloads the best sellers on a schedule, with or without visitors. The page is made
/// from cached products, so whatever invalidates one of them reaches it too.
#[cached(
    name = "front_page", strategy = "never_expire", refresh_every = 10, skip(db),
    origin = "db", timeout = 2, entry = front_page_entry,
)]
pub async fn front_page(db: &AnyPool) -> Result<Vec<Product>> {
    let best = sqlx::query_scalar("select id from products order by sold desc, id limit 10");
    products(db, &best.fetch_all(db).await?).await
}

/// The ids of a category's ten newest products. Only the result tells which tags it needs.
#[cached(
    name = "category", strategy = "logical_expire", ttl = 30, skip(db), tags(("category", name)),
    tags_from = |ids| ids.iter().map(|id| ("product", id)), origin = "db", timeout = 2,
)]
async fn newest(db: &AnyPool, name: &str) -> Result<Vec<i64>> {
    let sql = "select id from products where category = $1 order by id desc limit 10";
    Ok(sqlx::query_scalar(sql).bind(name).fetch_all(db).await?)
}

pub async fn category(db: &AnyPool, name: &str) -> Result<Vec<Product>> {
    products(db, &newest(db, name).await?).await
}

/// Sells one. `transaction` holds the invalidation back until after the commit.
pub async fn order(db: &AnyPool, id: i64) -> Result<()> {
    transaction(async {
        let mut tx = db.begin().await?;
        let take =
            "update products set stock = stock - 1, sold = sold + 1 where id = $1 and stock > 0";
        if sqlx::query(take).bind(id).execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(Failure::SoldOut);
        }
        stock_entry(db, id).invalidate().await?;
        let record = "insert into orders select id, cents from products where id = $1";
        sqlx::query(record).bind(id).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    })
    .await
}

/// Adds or replaces a product. Invalidating it also adds its id to the filter.
pub async fn put(db: &AnyPool, id: i64, listing: Listing) -> Result<()> {
    let upsert =
        "insert into products (id, name, category, cents, stock) values ($1, $2, $3, $4, $5)
        on conflict (id) do update set name = $2, category = $3, cents = $4, stock = $5";
    let query = sqlx::query(upsert).bind(id).bind(&listing.name).bind(&listing.category);
    let query = query.bind(i64::from(listing.cents)).bind(i64::from(listing.stock));
    // Invalidating first covers a client that hangs up while the write is on its way.
    transaction(async {
        product_entry(db, id).invalidate().await?;
        stock_entry(db, id).invalidate().await?;
        runtime().invalidate_tag(("product", id)).await?; // the list that it leaves
        runtime().invalidate_tag(("category", &listing.category)).await?; // and the one that it joins
        query.execute(db).await?;
        Ok(())
    })
    .await
}

/// Cuts every price. The front page goes with the products that it was made from.
pub async fn discount(db: &AnyPool, percent: u8) -> Result<()> {
    let query = sqlx::query("update products set cents = cents - cents * $1 / 100");
    transaction(async {
        runtime().clear("product").await?;
        query.bind(i64::from(percent)).execute(db).await?;
        Ok(())
    })
    .await
}

/// Builds the filter, and loads what the first visitors will ask for.
pub async fn warm_up(db: &AnyPool) -> sqlx::Result<()> {
    let ids = sqlx::query_scalar::<_, i64>("select id from products").fetch(db);
    if let Err(error) = runtime().try_build_filter("product", ids).await {
        tracing::warn!(%error, "the filter was not built");
    }

    let best = sqlx::query_scalar("select id from products order by sold desc, id limit 100");
    let report = warm(best.fetch_all(db).await?.into_iter().map(|id| product_entry(db, id))).await;
    warm([front_page_entry(db)]).await;
    tracing::info!(loaded = report.stored, failed = report.failed, "warmed the products");
    Ok(())
}
