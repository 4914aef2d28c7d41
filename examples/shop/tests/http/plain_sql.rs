//! Writes that the shop does not make.

use cache_tests::eventually;
use serde_json::{Value, json};

use crate::instance::{Servers, Shop, UNLIMITED};

async fn all_show(shops: &[Shop], path: &str, field: &str, value: Value) {
    for shop in shops {
        eventually(&format!("{path} has {value}"), async || {
            let page: Value = shop.get(path).await.json().await.unwrap_or_default();
            page.pointer(field).unwrap_or(&Value::Null) == &value
        })
        .await;
    }
}

#[tokio::test]
async fn each_kind_of_statement_shows_on_every_instance() {
    let servers = Servers::start();
    let (shops, sql) = (servers.two_shops().await, |sql| servers.postgres.run(sql));
    all_show(&shops, "/", "/0/name", json!("Product 1")).await;
    all_show(&shops, "/products/1/stock", "", json!(100)).await;
    sql("update products set name = 'Atlas', stock = 5 where id = 1");
    all_show(&shops, "/products/1", "/name", json!("Atlas")).await;
    all_show(&shops, "/", "/0/name", json!("Atlas")).await;
    all_show(&shops, "/products/1/stock", "", json!(5)).await;

    all_show(&shops, "/products/2000", "/id", json!(null)).await;
    all_show(&shops, "/categories/books", "/0/id", json!(999)).await;
    all_show(&shops, "/categories/games", "/0/id", json!(1000)).await;
    sql(
        "select outdate('{\"function\": \"typo\", \"key\": [1]}'); insert into products values (2000, 'New', 'books', 1, 1)",
    );
    all_show(&shops, "/products/2000", "/id", json!(2000)).await;
    all_show(&shops, "/categories/books", "/0/id", json!(2000)).await;
    let kept =
        "select count(*) from cache_outbox where invalidation->>'function' = 'typo' and tries > 0";
    eventually("the note is left for another build", async || servers.postgres.number(kept) == 1)
        .await;
    sql("update products set category = 'games' where id = 2000");
    all_show(&shops, "/categories/books", "/0/id", json!(999)).await;
    all_show(&shops, "/categories/games", "/0/id", json!(2000)).await;
    sql("delete from products where id = 2000");
    all_show(&shops, "/products/2000", "/id", json!(null)).await;
    sql("update products set cents = 7");
    all_show(&shops, "/categories/games", "/9/cents", json!(7)).await;
    sql("truncate products cascade");
    all_show(&shops, "/", "", json!([])).await;
}

#[tokio::test]
async fn no_write_is_lost_while_nobody_listens_or_redis_is_down() {
    let mut servers = Servers::start();
    let shops = servers.two_shops().await;
    all_show(&shops, "/products/1", "/cents", json!(1010)).await;
    let listeners = "from pg_stat_activity where query like 'LISTEN%'";
    eventually("both listen", async || {
        servers.postgres.number(&format!("select count(*) {listeners}")) == 2
    })
    .await;
    servers.postgres.run(&format!(
        "select pg_terminate_backend(pid) {listeners}; update products set cents = 1 where id = 1"
    ));
    all_show(&shops, "/products/1", "/cents", json!(1)).await;

    // Redis keeps the old value, and the processes that could not reach it do not live to tell it.
    servers.redis.run(&["SAVE"]);
    servers.redis.kill();
    servers.postgres.run("update products set cents = 2 where id = 1");
    eventually("one has tried", async || {
        shops.iter().any(|it| it.log().contains("Redis is unreachable"))
    })
    .await;
    drop(shops);
    servers.redis.restart();
    all_show(&[servers.shop(UNLIMITED).await], "/products/1", "/cents", json!(2)).await;
}
