//! Keys and tags that arrive as data, as from a queue.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_runtime::{Error, cached, testing};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

#[derive(Clone, Copy, Serialize)]
enum Order {
    Newest,
    Under(u32),
}

#[derive(Serialize)]
struct Search {
    text: &'static str,
    after: Option<u32>,
    order: Order,
    #[serde(skip_serializing_if = "Option::is_none")]
    shop: Option<u32>,
}

#[cached(name = "data.uncalled")]
async fn uncalled(_search: &Search) {}

/// Has a function with these parts load, invalidates `$data`, and gives whether it loads again.
macro_rules! reloads {
    ($name:literal ($($part:ident: $type:ty = $value:expr),*), $data:expr) => {{
        #[cached(name = $name, skip(loads))]
        async fn counted(loads: &AtomicU64, $($part: $type),*) -> u64 {
            _ = ($(&$part,)*);
            loads.fetch_add(1, SeqCst)
        }
        let (runtime, loads) = (testing::runtime(), AtomicU64::new(0));
        runtime.scope(counted(&loads, $($value),*)).await;
        match runtime.invalidate($name, $data).await {
            Ok(()) => Ok(runtime.scope(counted(&loads, $($value),*)).await == 1),
            Err(error) => Err(error),
        }
    }};
}

#[tokio::test]
async fn any_sequence_of_parts_is_a_key() {
    assert_eq!(reloads!("data.json" (a: u32 = 3, b: &str = "x"), json!([3, "x"])), Ok(true));
    assert_eq!(reloads!("data.vec" (a: u32 = 3, b: i64 = 4), vec![3, 4]), Ok(true));
    assert_eq!(reloads!("data.slice" (a: &str = "x"), &["x".to_owned()][..]), Ok(true));
    assert_eq!(
        reloads!("data.values" (a: u32 = 3, b: bool = true), vec![json!(3), json!(true)]),
        Ok(true)
    );
    assert_eq!(reloads!("data.none"(), json!([])), Ok(true));
    assert_eq!(reloads!("data.other" (a: u32 = 3), json!([4])), Ok(false));
    // A list may be the one part too.
    assert_eq!(reloads!("data.list" (a: Vec<u32> = vec![1]), vec![1]), Ok(true));
    assert_eq!(reloads!("data.lists" (a: Vec<u32> = vec![1]), json!([[1]])), Ok(true));
}

#[tokio::test]
async fn json_takes_the_types_of_the_key() {
    let id = Uuid::from_u128(0xabc);
    assert_eq!(
        reloads!("data.uuid" (a: Uuid = id), json!([id.to_string().to_uppercase()])),
        Ok(true)
    );
    assert_eq!(
        reloads!("data.option" (a: Option<u32> = Some(3), b: Option<u32> = None), json!([3, null])),
        Ok(true)
    );
    assert_eq!(reloads!("data.float" (a: f64 = 3.0, b: f32 = 0.1), json!([3, 0.1])), Ok(true));
    assert_eq!(
        reloads!("data.unit_variant" (a: Order = Order::Newest), json!(["Newest"])),
        Ok(true)
    );
    assert_eq!(
        reloads!("data.variant" (a: Order = Order::Under(5)), json!([{ "Under": 5 }])),
        Ok(true)
    );
    assert_eq!(
        reloads!("data.set" (a: BTreeSet<i32> = [-1, 2].into()), json!([[2, -1, 2]])),
        Ok(true)
    );
    assert_eq!(
        reloads!("data.map" (a: HashMap<u32, bool> = [(9, true), (10, false)].into()), json!([{ "10": false, "9": true }])),
        Ok(true)
    );
    assert_eq!(
        reloads!("data.value" (a: Value = json!({ "b": [null] })), json!([{ "b": [null] }])),
        Ok(true)
    );
    for (after, shop) in [(None, Some(1)), (Some(7), None), (None, None)] {
        let search = Search { text: "hat", after, order: Order::Newest, shop };
        assert_eq!(reloads!("data.struct" (a: &Search = &search), json!([search])), Ok(true));
    }
}

#[tokio::test]
async fn what_a_sample_cannot_tell_is_tried_each_way() {
    #[derive(Serialize)]
    struct Area {
        ids: BTreeSet<u32>,
        radius: f32,
    }
    let area = Area { ids: (1..=9).collect(), radius: 0.1 };
    let data = json!([{ "ids": [9, 8, 7, 6, 5, 4, 3, 2, 1], "radius": 0.1 }]);
    assert_eq!(reloads!("data.sample" (a: &Area = &area), data), Ok(true));
}

#[tokio::test]
async fn data_that_the_key_cannot_have_is_refused() {
    let position = |result| match result {
        Err(Error::KeyPart { position, .. }) => position,
        other => panic!("{other:?}"),
    };
    assert_eq!(position(reloads!("data.text" (a: u32 = 3, b: u32 = 4), json!([3, "4"]))), 2);
    assert_eq!(position(reloads!("data.range" (a: u8 = 3), json!([300]))), 1);
    let search = Search { text: "hat", after: None, order: Order::Newest, shop: None };
    assert_eq!(
        position(reloads!("data.field" (a: &Search = &search), json!([{ "txet": "hat" }]))),
        1
    );
    let too_many = reloads!("data.count" (a: u32 = 3), json!([3, 4]));
    assert!(matches!(too_many, Err(Error::KeyParts { expected: 1, given: 2, .. })), "{too_many:?}");

    let unknown = testing::runtime().invalidate("data.uncalled", json!([search])).await;
    assert_eq!(position(unknown.map(|()| true)), 1);
    testing::runtime().scope(uncalled(&search)).await;
    testing::runtime().invalidate("data.uncalled", json!([search])).await.unwrap();
}

#[tokio::test]
async fn a_sequence_is_a_tag_too() {
    #[cached(skip(loads), tags(("product", id), (Order::Newest, Some(id))))]
    async fn tagged(loads: &AtomicU64, id: u32) -> u64 {
        loads.fetch_add(1, SeqCst)
    }
    let (runtime, loads) = (testing::runtime(), AtomicU64::new(0));
    for (tag, expected) in [
        (json!([]), 0),
        (json!(["product", 8]), 0),
        (json!(["product", 7]), 1),
        (json!(["Newest", 7]), 2),
    ] {
        runtime.scope(tagged(&loads, 7)).await;
        runtime.invalidate_tag(tag).await.unwrap();
        assert_eq!(runtime.scope(tagged(&loads, 7)).await, expected);
    }
}
