//! Drives real instances of the shop over HTTP. PostgreSQL itself counts their queries.

mod instance;
mod on_call;
mod plain_sql;

use cache_tests::{Port, eventually};
use futures_util::future::join_all;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::instance::{Servers, Shop, UNLIMITED};

fn listing(name: &str) -> Value {
    json!({ "name": name, "category": "books", "cents": 500, "stock": 3 })
}

fn retry_after(response: &Response) -> u64 {
    response.headers()["retry-after"].to_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn it_runs_on_sqlite_without_redis() {
    let mut shop = Shop::spawn(None, &[]).ready().await;
    let first = json!({ "id": 1, "name": "Product 1", "category": "games", "cents": 1010 });
    assert_eq!(shop.json("/").await[0], first);
    assert_eq!(shop.json("/products/1").await, first);

    assert_eq!(shop.get("/products/2000").await.status(), 404);
    assert_eq!(shop.put("/products/2000", &listing("Atlas")).await, 204);
    assert_eq!(shop.json("/products/2000/stock").await, 3);
    assert_eq!(shop.post("/products/2000/orders").await, 201);
    assert_eq!(shop.json("/products/2000/stock").await, 2);
    assert_eq!(shop.post("/discounts/10").await, 204);
    assert_eq!(shop.json("/categories/books").await[0]["cents"], 450);

    assert_eq!(shop.json("/status.json").await["health"]["redis"], "not-configured");
    assert!(shop.process.terminate().success());
}

#[tokio::test]
async fn it_starts_while_an_optional_redis_is_down() {
    let dead = Port::reserve();
    let settings = format!("{UNLIMITED}\ncache.require_redis = false");
    let shop = Shop::spawn(Some(&settings), &[("REDIS_URL", dead.url())]).ready().await;
    assert_eq!(shop.json("/products/500").await["name"], "Product 500");
    assert_eq!(shop.get("/products/2000").await.status(), 404);
    assert_eq!(shop.json("/status.json").await["health"]["redis"], "down");
}

#[tokio::test]
async fn two_instances_query_each_product_once() {
    let servers = Servers::start();
    let shops = servers.two_shops().await;
    let warmed = servers.product_queries();
    assert!((1..=2).contains(&warmed), "{warmed} queries for the best sellers of two instances");
    for shop in &shops {
        assert_eq!(shop.json("/products/100").await["name"], "Product 100");
        assert_eq!(shop.json("/").await.as_array().unwrap().len(), 10);
    }
    assert_eq!(servers.product_queries(), warmed);
    let best_sellers = servers.postgres.calls("select id from products order by sold%");
    assert_eq!(best_sellers, 3, "one for each warming, and one for the front page");

    let pages = join_all(shops.iter().cycle().take(100).map(|it| it.json("/products/500"))).await;
    assert!(pages.iter().all(|page| page["name"] == "Product 500"));
    assert_eq!(servers.product_queries(), warmed + 1);
}

#[tokio::test]
async fn bad_and_made_up_ids_reach_no_database() {
    let servers = Servers::start();
    let shops = servers.two_shops().await;
    let statements = || servers.postgres.calls("%products%");
    let before = statements();
    for shop in &shops {
        for id in ["0", "-1", "x", "1.5", "9223372036854775808", "1%20or%201=1"] {
            assert_eq!(shop.get(&format!("/products/{id}")).await.status(), 400, "{id}");
            assert_eq!(shop.put(&format!("/products/{id}"), &listing("x")).await, 400, "{id}");
        }
        for name in ["a%00b", "%FF", &"x".repeat(101)] {
            assert_eq!(shop.get(&format!("/categories/{name}")).await.status(), 400, "{name}");
        }
        assert_eq!(shop.put("/products/1", &listing("")).await, 400);
        assert_eq!(shop.put("/products/1", &json!({ "name": "x" })).await, 422);
        assert_eq!(shop.post("/discounts/100").await, 400);
        for id in 5000..5050 {
            assert_eq!(shop.get(&format!("/products/{id}")).await.status(), 404);
            assert_eq!(shop.get(&format!("/products/{id}/stock")).await.status(), 404);
            assert_eq!(shop.post(&format!("/products/{id}/orders")).await, 404);
        }
    }
    assert_eq!(statements(), before);
}

#[tokio::test]
async fn a_write_on_one_instance_shows_on_the_other() {
    let servers = Servers::start();
    let [writer, reader] = servers.two_shops().await;
    let shows = async |path: &str, field: &str, value: Value| {
        assert_eq!(writer.json(path).await.pointer(field), Some(&value), "{path}");
        eventually(path, async || reader.json(path).await.pointer(field) == Some(&value)).await;
    };

    shows("/products/1", "/name", json!("Product 1")).await;
    shows("/products/2", "/cents", json!(1020)).await;
    shows("/categories/books", "/0/id", json!(999)).await;
    shows("/", "/0/name", json!("Product 1")).await;

    let name = "'); drop table products; -- ü";
    assert_eq!(writer.put("/products/1", &listing(name)).await, 204);
    shows("/products/1", "/name", json!(name)).await;
    shows("/", "/0/name", json!(name)).await;

    assert_eq!(reader.get("/products/2000").await.status(), 404);
    assert_eq!(writer.put("/products/2000", &listing("Atlas")).await, 204);
    assert_eq!(reader.json("/products/2000").await["name"], "Atlas");
    shows("/categories/books", "/0/id", json!(2000)).await;

    let moved = json!({ "name": "Chess", "category": "games", "cents": 500, "stock": 3 });
    shows("/categories/books", "/1/id", json!(999)).await;
    shows("/categories/tools", "/0/id", json!(998)).await;
    let lists = || servers.postgres.calls("select id from products where category%");
    let before = lists();
    assert_eq!(writer.put("/products/999", &moved).await, 204);
    shows("/categories/tools", "/0/id", json!(998)).await;
    assert_eq!(lists(), before, "a list that never had the product stays");
    shows("/categories/books", "/1/id", json!(996)).await;

    assert_eq!(writer.post("/discounts/50").await, 204);
    shows("/products/2", "/cents", json!(510)).await;
    shows("/categories/books", "/0/cents", json!(250)).await;
    shows("/", "/1/cents", json!(510)).await;
}

#[tokio::test]
async fn stock_is_exact_on_both_instances() {
    let servers = Servers::start();
    let shops = servers.two_shops().await;
    for left in (90..100).rev() {
        assert_eq!(shops[left % 2].post("/products/7/orders").await, 201);
        for shop in &shops {
            assert_eq!(shop.json("/products/7/stock").await, left);
        }
    }

    let rush = shops.iter().cycle().take(120).map(|shop| async {
        tokio::join!(shop.post("/products/7/orders"), shop.json("/products/7/stock")).0
    });
    let mut statuses = join_all(rush).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [[201; 90].as_slice(), &[409; 30]].concat());
    assert_eq!(servers.postgres.number("select count(*) from orders"), 100);
    for shop in &shops {
        assert_eq!(shop.json("/products/7/stock").await, 0);
    }

    servers.postgres.run("alter table orders add check (product <> 8)");
    assert_eq!(shops[0].post("/products/8/orders").await, 500);
    assert_eq!(shops[1].json("/products/8/stock").await, 100, "the order was rolled back");
}

#[tokio::test]
async fn a_client_has_one_limit_on_all_instances() {
    let servers = Servers::start();
    let clients = "clients = { requests_per_minute = 1, allow = ['::1'] }";
    let (first, second, lenient) =
        tokio::join!(servers.shop(clients), servers.shop(clients), servers.shop(UNLIMITED));

    assert_eq!(first.get("/products/1").await.status(), 200);
    for shop in [&second, &first] {
        let response = shop.get("/products/1").await;
        assert_eq!(response.status(), 429);
        assert!((1..=61).contains(&retry_after(&response)));
        assert_eq!(shop.get("/metrics").await.status(), 200);
    }
    assert_eq!(lenient.get("/products/1").await.status(), 200);
}

#[tokio::test]
async fn a_broken_database_opens_the_breaker_and_cached_pages_go_on() {
    let servers = Servers::start();
    let shop = servers.shop(UNLIMITED).await;
    servers.postgres.run("alter table products rename to gone");

    assert_eq!(shop.get("/products/500").await.status(), 500);
    eventually("the breaker opens", async || shop.get("/products/500").await.status() == 503).await;
    let refusal = shop.get("/products/501/stock").await;
    assert_eq!(refusal.status(), 503);
    assert!((1..=601).contains(&retry_after(&refusal)));
    assert_eq!(shop.json("/status.json").await["health"]["origins"][0]["breaker"], "open");

    assert_eq!(shop.json("/products/1").await["name"], "Product 1");
    assert_eq!(shop.json("/").await[0]["name"], "Product 1");
}

#[tokio::test]
async fn it_sells_without_redis_and_catches_up() {
    let mut servers = Servers::start();
    let [seller, other] = servers.two_shops().await;
    assert_eq!(other.json("/products/1/stock").await, 100);
    servers.redis.run(&["SAVE"]);
    servers.redis.kill();

    assert_eq!(seller.post("/products/1/orders").await, 201);
    assert_eq!(seller.json("/products/1/stock").await, 99);
    assert_eq!(seller.put("/products/2000", &listing("Atlas")).await, 204);
    assert_eq!(other.json("/products/2000").await["name"], "Atlas");

    servers.redis.restart();
    for shop in [&seller, &other] {
        eventually("the instance has caught up", async || {
            let health = &shop.json("/status.json").await["health"];
            health["redis"] == "up" && health["pending_invalidations"] == 0
        })
        .await;
    }
    assert_eq!(other.json("/products/1/stock").await, 99);
    assert_eq!(other.json("/products/2000/stock").await, 3);
}

#[tokio::test]
async fn keys_show_in_the_status_and_not_in_the_metrics() {
    let servers = Servers::start();
    let shop = servers.shop(UNLIMITED).await;
    for _ in 0..50 {
        assert_eq!(shop.json("/categories/%3Cb%3Ebold").await, json!([]));
    }

    let hot = &shop.json("/status.json").await["hot_keys"][0];
    assert_eq!(hot["function"], "category");
    assert!(hot["key"].as_str().unwrap().contains("bold"), "{hot}");
    assert_eq!(shop.get("/status").await.headers()["content-type"], "text/html; charset=utf-8");

    let metrics = async || shop.get("/metrics").await.text().await.unwrap();
    let hits = r#"cache_hits_total{namespace="cache",function="category",tier="local"} 49"#;
    eventually("the hits are published", async || metrics().await.contains(hits)).await;
    assert!(metrics().await.contains("cache_load_duration_seconds_count"));
    assert!(!metrics().await.contains("bold"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_instance_finishes_its_order() {
    let servers = Servers::start();
    let [mut stopping, other] = servers.two_shops().await;
    assert_eq!(other.json("/products/1/stock").await, 100);
    // An order stays in the database until the gate has a row.
    servers.postgres.run(
        "create table gate ();
         create function passes() returns boolean language plpgsql as $$ begin
             while not exists (select from gate) loop perform pg_sleep(0.01); end loop;
             return true;
         end $$;
         alter table orders add check (passes())",
    );

    let order = tokio::spawn(stopping.request(Method::POST, "/products/1/orders").send());
    let waiting = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the order waits", async || servers.postgres.number(waiting) == 1).await;
    let probe = stopping.request(Method::GET, "/metrics");
    let ending =
        tokio::task::spawn_blocking(move || (stopping.process.terminate(), stopping.log()));
    eventually("it stops listening", async || probe.try_clone().unwrap().send().await.is_err())
        .await;
    servers.postgres.run("insert into gate default values");

    assert_eq!(order.await.unwrap().unwrap().status(), 201);
    let (status, log) = ending.await.unwrap();
    assert!(status.success() && log.ends_with("stopped\n"), "{log}");
    assert_eq!(other.json("/products/1/stock").await, 99);
}

#[tokio::test]
async fn bad_settings_are_named_and_passwords_are_not() {
    let dead = Port::reserve().address();
    for (cache, cause) in [
        ("tll = 5", "did you mean `ttl`"),
        ("ttl = 'soon'", "line 3"),
        ("redis = 'redis://:hunter2@127.0.0.1", "line 3"),
        ("functions.prodcut.ttl = 5", "did you mean `product`"),
        (&format!("redis = 'redis://:hunter2@{dead}'"), &dead),
    ] {
        let settings = format!("{UNLIMITED}\n[cache]\n{cache}\n");
        let complaint = Shop::spawn(Some(&settings), &[]).complaint().await;
        assert!(complaint.contains(cause) && !complaint.contains("hunter2"), "{complaint}");
        assert_eq!(complaint.lines().count(), 1, "{complaint}");
    }
}
