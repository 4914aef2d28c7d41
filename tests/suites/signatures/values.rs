//! What a second runtime gets through a real Redis, and which comparison guards that.

use std::collections::HashMap;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, Runtime, cached};
use cache_tests::Redis;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Outcome, isolate, load, loads};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    #[serde(flatten)]
    audit: Audit,
    sizes: Vec<Size>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    extra: serde_json::Value,
    stock: HashMap<String, u32>,
    price: rust_decimal::Decimal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Audit {
    author: uuid::Uuid,
    at: chrono::DateTime<chrono::Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Size {
    Number(u32),
    Named { name: String },
}

fn sample() -> Row {
    Row {
        audit: Audit {
            author: uuid::Uuid::from_u128(u128::MAX / 3),
            at: "2024-02-29T12:00:00.123456789Z".parse().unwrap(),
        },
        sizes: vec![Size::Number(42), Size::Named { name: "XL".into() }],
        note: None,
        extra: json!({ "list": [1, -2, 0.5, null], "nested": { "yes": true } }),
        stock: (0..50).map(|shop| (format!("shop {shop}"), shop)).collect(),
        price: "19.990".parse().unwrap(),
    }
}

#[tokio::test]
async fn a_second_runtime_hits_and_gets_an_equal_value() {
    #[cached]
    async fn row() -> Outcome<Option<Row>> {
        load().await;
        Ok(Some(sample()))
    }
    #[cached]
    async fn numbers() -> (u128, f64) {
        load().await;
        (u128::MAX, f64::NAN)
    }
    #[cached]
    async fn null_inside_some() -> Option<serde_json::Value> {
        load().await;
        Some(json!(null))
    }
    let _counting = isolate();
    let redis = Redis::start();
    for _ in 0..2 {
        let _runtime = Runtime::new(redis.config()).await.unwrap().enter();
        assert_eq!(row().await, Ok(Some(sample())));
        let (large, nan) = numbers().await;
        assert!(large == u128::MAX && nan.is_nan());
        assert_eq!(null_inside_some().await, Some(json!(null)));
        assert_eq!(loads(), 3);
    }
}

/// The `owner` that a second member of a fleet sees, of a value whose serde form leaves it out.
macro_rules! second_owner {
    (derive($($derive:ident),*) $(, $option:ident = $value:literal)?) => {{
        #[derive(Clone, Serialize, Deserialize, $($derive),*)]
        struct Lossy {
            #[serde(skip)]
            owner: u32,
        }
        #[cached($($option = $value)?)]
        async fn lossy() -> Outcome<Option<Lossy>> {
            Ok(Some(Lossy { owner: 7 }))
        }
        let fleet = Fleet::new();
        let [first, second] = [(); 2].map(|()| fleet.join(Config::default()));
        first.scope(lossy()).await.unwrap();
        second.scope(lossy()).await.unwrap().unwrap().owner
    }};
}

#[tokio::test]
async fn partial_eq_or_else_debug_keeps_a_changed_value_in_its_process() {
    assert_eq!(second_owner!(derive(PartialEq, Debug)), 7);
    assert_eq!(second_owner!(derive(PartialEq)), 7);
    assert_eq!(second_owner!(derive(Debug)), 7);
}

#[tokio::test]
async fn a_changed_value_is_shared_if_it_is_not_verified() {
    assert_eq!(second_owner!(derive(PartialEq, Debug), verify = false), 0);
    assert_eq!(second_owner!(derive(), verify = false), 0);
}
