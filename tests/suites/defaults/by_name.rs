//! An invalidation by name does what was meant, or fails.

use std::collections::HashSet;

use cache_runtime::{Error, cached, testing};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::flow::support::{Db, Row};

const TENANT: Uuid = Uuid::from_u128(0xabc);

/// The position of the part that is refused, if one is.
async fn refused(function: &str, key: impl Serialize) -> Option<usize> {
    match cache_runtime::runtime().invalidate(function, key).await {
        Err(Error::KeyPart { position, .. }) => Some(position),
        other => other.map(|()| None).unwrap(),
    }
}

#[tokio::test]
async fn declared_types_are_checked_before_any_call() {
    #[cached(name = "by_name.order", skip(db))]
    async fn order(db: &Db, _tenant: Uuid, _id: i64) -> Row {
        db.read().await
    }
    let (runtime, db) = (testing::runtime(), Db::new());
    let _current = runtime.enter();
    for _before_and_after_a_call in 0..2 {
        assert_eq!(refused("by_name.order", (2, TENANT)).await, Some(1));
        assert_eq!(refused("by_name.order", (TENANT, "2")).await, Some(2));
        assert_eq!(refused("by_name.order", (TENANT, Some(2))).await, Some(2));
        assert_eq!(refused("by_name.order", (TENANT, 2.0)).await, Some(2));
        assert_eq!(refused("by_name.order", (TENANT, u64::MAX)).await, Some(2));
        assert_eq!(refused("by_name.order", (TENANT.to_string().to_uppercase(), 2)).await, Some(1));
        assert_eq!(order(&db, TENANT, 2).await, Ok(Some(1)));
    }
    let error = runtime.invalidate_many("by_name.order", [(TENANT, "secret")]).await.unwrap_err();
    assert!(
        error.to_string().starts_with("part 2 of the key of `by_name.order` must be an integer")
    );

    db.write(2);
    assert_eq!(refused("by_name.order", (TENANT.to_string(), 2_u8)).await, None);
    assert_eq!(order(&db, TENANT, 2).await, Ok(Some(2)));
}

#[tokio::test]
async fn options_lists_sets_and_tuples_are_looked_into() {
    #[cached(name = "by_name.search")]
    #[expect(dead_code, reason = "only its key is used")]
    async fn search(
        _text: Option<&'static str>,
        _ids: &[u8],
        _flags: HashSet<u8>,
        _at: (f32, bool),
    ) {
    }
    let runtime = testing::runtime();
    let _current = runtime.enter();
    let name = "by_name.search";
    assert_eq!(refused(name, (Some("a"), [1, 2], [1, 2], (0.5, true))).await, None);
    assert_eq!(
        refused(name, (None::<u8>, [0; 0], HashSet::from([2, 1]), (0.1_f32, true))).await,
        None
    );
    assert_eq!(refused(name, ("a", [1], [1], (0.5, true))).await, Some(1));
    assert_eq!(refused(name, (Some(1), [1], [1], (0.5, true))).await, Some(1));
    assert_eq!(refused(name, (Some("a"), 1, [1], (0.5, true))).await, Some(2));
    assert_eq!(refused(name, (Some("a"), [1, 256], [1], (0.5, true))).await, Some(2));
    assert_eq!(refused(name, (Some("a"), [1], [2, 1], (0.5, true))).await, Some(3));
    assert_eq!(refused(name, (Some("a"), [1], [1], (0.1, true))).await, Some(4));
    assert_eq!(refused(name, (Some("a"), [1], [1], (0.5, 1))).await, Some(4));
}

#[derive(Hash, Serialize)]
struct Id(u64);

#[derive(Serialize)]
enum Colour {
    Red,
    Mixed(u8),
}

#[derive(Serialize)]
struct Page {
    number: u32,
}

#[derive(Hash, Serialize)]
#[serde(untagged)]
enum Either {
    Number(u8),
    Slug(&'static str),
}

#[tokio::test]
async fn aliases_expressions_and_own_types_are_learned_from_the_first_use() {
    type Shop = u32;
    #[cached(name = "by_name.own", key(shop, id, colour, page, either, name.len()))]
    async fn own(shop: Shop, id: Id, colour: Colour, page: Page, either: Either, name: &str) {}
    let runtime = testing::runtime();
    let _current = runtime.enter();
    own(1, Id(2), Colour::Red, Page { number: 3 }, Either::Number(4), "five").await;
    let (name, page) = ("by_name.own", || Page { number: 3 });
    assert_eq!(refused(name, (1, 2, Colour::Mixed(1), page(), Either::Slug("a"), 4)).await, None);
    assert_eq!(refused(name, ("1", 2, Colour::Red, page(), 4, 4)).await, Some(1));
    assert_eq!(refused(name, (1, "2", Colour::Red, page(), 4, 4)).await, Some(2));
    assert_eq!(refused(name, (1, Id(2), "Red", page(), 4, 4)).await, Some(3));
    assert_eq!(refused(name, (1, 2, Colour::Red, json!({"page": 3}), 4, 4)).await, Some(4));
    assert_eq!(refused(name, (1, 2, Colour::Red, page(), 4, "five")).await, Some(6));
}

#[tokio::test]
async fn a_generic_part_can_be_anything() {
    #[cached(name = "by_name.generic")]
    async fn generic<K: Serialize>(_key: K, _page: u8) {}
    let runtime = testing::runtime();
    let _current = runtime.enter();
    generic(1, 1).await;
    assert_eq!(refused("by_name.generic", ("text", 1)).await, None);
    assert_eq!(refused("by_name.generic", (1, "text")).await, Some(2));
}

#[tokio::test]
async fn a_newtype_of_a_uuid_is_not_any_text_nor_is_a_namesake_the_same_type() {
    mod other {
        #[derive(serde::Serialize)]
        pub struct Id(pub &'static str);
    }
    #[derive(Hash, Serialize)]
    struct Tenant(Uuid);
    #[cached(name = "by_name.tenant")]
    async fn tenant(_tenant: Tenant, _slug: &str, _id: Id) {}
    let runtime = testing::runtime();
    let _current = runtime.enter();
    tenant(Tenant(TENANT), "a", Id(1)).await;
    assert_eq!(refused("by_name.tenant", (TENANT, "a", 1)).await, None);
    assert_eq!(refused("by_name.tenant", ("a", Tenant(TENANT), 1)).await, Some(1));
    assert_eq!(refused("by_name.tenant", (TENANT, "a", other::Id("1"))).await, Some(3));
}
