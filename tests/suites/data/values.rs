//! What one runtime stores, another reads as an equal value, or not at all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;

use cache_runtime::cached;
use chrono::{DateTime, NaiveDate};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::flow::support::{World, stats};

on!(memory, redis: [
    a_second_process_hits_and_gets_an_equal_value,
    nan_is_shared,
    a_value_that_serde_changes_stays_in_its_process,
    verify_false_shares_it_anyway,
]);

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

values! {
    struct Price { amount: Decimal, since: NaiveDate }
    #[serde(untagged)]
    enum Reference { Id(Uuid), Number(i64), Priced(Price) }
    #[serde(tag = "kind")]
    enum Event { Sold { at: DateTime<chrono::Utc> }, Withdrawn }
    struct Product {
        id: Uuid,
        #[serde(flatten)]
        price: Price,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(flatten)]
        extra: HashMap<String, serde_json::Value>,
    }
}

/// What a second runtime answers when the first has loaded `stored`, and it would load `own`.
macro_rules! second_answer {
    ($world:expr, $function:ident, $stored:expr, $own:expr) => {{
        let (first, second) = $world.pair().await;
        first.scope($function($stored)).await;
        second.scope($function($own)).await
    }};
}

async fn a_second_process_hits_and_gets_an_equal_value(world: World) {
    let (first, second) = world.pair().await;
    macro_rules! shared {
        ($($function:ident: $type:ty = $value:expr;)*) => {$({
            #[cached(skip(value))]
            async fn $function(value: Option<$type>) -> $type {
                value.expect(concat!(stringify!($function), " is loaded once"))
            }
            let value: $type = $value;
            first.scope($function(Some(value.clone()))).await;
            assert_eq!(second.scope($function(None)).await, value);
        })*};
    }
    let id = Uuid::from_u128(0x1234_5678_9abc_def0 << 60);
    let price = Price { amount: Decimal::new(1990, 2), since: NaiveDate::MAX };
    let json = serde_json::json!({"a": [1, -2, 2.5, null], "b": {"c": u64::MAX}});
    let extra = (0..20).map(|number| (format!("extra{number}"), json.clone())).collect();
    let at = DateTime::from_timestamp(1_800_000_000, 123_456_789).unwrap();
    shared! {
        unit: () = ();
        none: Option<u8> = None;
        inner_none: Option<Option<u8>> = Some(None);
        wide: (u128, i128) = (u128::MAX, i128::MIN);
        text: Arc<str> = "\0é{}".repeat(1000).into();
        bytes: Vec<u8> = (0..=255).collect();
        set: HashSet<Uuid> = (0..50).map(Uuid::from_u128).collect();
        map: HashMap<(u8, bool), BTreeMap<i8, char>> =
            (0..50).map(|number| ((number, true), [(-1, 'x')].into())).collect();
        any_json: serde_json::Value = json.clone();
        json_null: Option<serde_json::Value> = Some(serde_json::Value::Null);
        tagged: Vec<Event> = vec![Event::Sold { at }, Event::Withdrawn];
        untagged: Vec<Reference> =
            vec![Reference::Id(id), Reference::Number(-1), Reference::Priced(price.clone())];
        flattened: Arc<Product> = Arc::new(Product { id, price, note: None, extra });
    }
}

async fn nan_is_shared(world: World) {
    #[cached(skip(value))]
    async fn readings(value: f64) -> HashMap<u8, f64> {
        (0..50).map(|sensor| (sensor, value)).collect()
    }
    assert!(second_answer!(world, readings, f64::NAN, 1.0)[&7].is_nan());
}

/// Has `Debug`, and no `PartialEq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Document {
    #[serde(skip)]
    owner: u8,
}

async fn a_value_that_serde_changes_stays_in_its_process(world: World) {
    #[cached(skip(owner))]
    async fn documents(owner: u8) -> Vec<Document> {
        vec![Document { owner }]
    }
    #[cached(skip(value))]
    async fn patches(value: u8) -> (u8, Option<Option<u8>>) {
        (value, Some(None))
    }
    assert_eq!(second_answer!(world, documents, 1, 2)[0].owner, 2);
    assert_eq!(second_answer!(world, patches, 1, 2), (2, Some(None)));

    let runtime = world.join().await;
    for owner in [3, 4] {
        assert_eq!(runtime.scope(documents(owner)).await[0].owner, 3);
    }
    assert_eq!(stats(&runtime, "documents").unshared, 1);
}

async fn verify_false_shares_it_anyway(world: World) {
    #[cached(skip(owner), verify = false)]
    async fn unverified(owner: u8) -> Document {
        Document { owner }
    }
    assert_eq!(second_answer!(world, unverified, 1, 2).owner, 0);
}
