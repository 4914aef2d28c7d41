//! The jobs of an engineer on call, with `cachectl` alone.

use cache_tests::{Cachectl, assert_says, eventually};
use serde_json::json;

use crate::instance::Servers;

#[tokio::test]
async fn a_stale_product_is_found_explained_and_purged() {
    let servers = Servers::start();
    let (shops, cachectl) = (servers.two_shops().await, Cachectl::at(&servers.redis.url()));
    // A write that passes for the shop's own leaves no note.
    let rename = |name: &str| {
        servers.postgres.run(&format!(
            "set application_name = 'shop'; update products set name = '{name}' where id = 1"
        ));
    };
    let names = async || {
        let mut names = Vec::new();
        for shop in &shops {
            names.extend([
                shop.json("/products/1").await["name"].take(),
                shop.json("/").await[0]["name"].take(),
            ]);
        }
        names
    };
    assert_eq!(names().await, ["Product 1"; 4]);
    rename("Atlas");
    assert_eq!(names().await, ["Product 1"; 4]);

    let functions = cachectl.json(&["functions"]).await;
    assert_eq!(functions["processes"].as_array().unwrap().len(), 2);
    assert!(cachectl.run(&["keys", "product"]).await.lines().any(|key| key == "1"));
    let shown = &cachectl.json(&["show", "product", "1"]).await["values"][0];
    assert_eq!(
        (&shown["value"][0]["name"], &shown["state"]),
        (&json!("Product 1"), &json!("fresh"))
    );
    assert!(functions["processes"].as_array().unwrap().contains(&shown["loaded_by"]), "{shown}");
    assert_says(&cachectl.run(&["show", "front_page"]).await, "depends on  product 1\n");

    cachectl.run(&["invalidate", "product", "1"]).await;
    eventually("the purge shows", async || names().await == ["Atlas"; 4]).await;

    cachectl.run(&["disable", "product"]).await;
    for name in ["Globe", "Map"] {
        rename(name);
        for shop in &shops {
            assert_eq!(shop.json("/products/1").await["name"], name);
        }
    }
    cachectl.run(&["enable", "product"]).await;
    eventually("it is cached again", async || {
        let before = servers.product_queries();
        names().await == ["Map"; 4] && servers.product_queries() == before
    })
    .await;

    assert_eq!(cachectl.json(&["memory"]).await["functions"][0]["name"], "product");
}
