//! Values of which serde loses something, and types that change between builds.

use std::fmt;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, Runtime, cached};
use cache_tests::{Child, Logs, Parent, Redis, patient_config};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

fn pair() -> [Runtime; 2] {
    let fleet = Fleet::new();
    [(); 2].map(|()| fleet.join(Config::default()))
}

#[tokio::test]
async fn a_masked_field_that_serde_skips_keeps_the_value_in_its_process() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Account {
        id: u32,
        #[serde(skip)]
        token: String,
    }
    impl fmt::Debug for Account {
        fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.debug_struct("Account").field("id", &self.id).field("token", &"***").finish()
        }
    }
    #[cached(name = "values.masked")]
    async fn accounts() -> Option<Vec<Account>> {
        Some(vec![Account { id: 1, token: "hunter2".into() }])
    }
    let logs = Logs::capture();
    for member in pair() {
        assert_eq!(member.scope(accounts()).await.unwrap()[0].token, "hunter2");
    }
    let lines = logs.containing(&["ERROR", "values.masked", "Vec<", "`Account.token`"]);
    assert!(lines.len() == 2 && !lines.concat().contains("hunter2"), "{lines:?}");
}

#[tokio::test]
async fn debug_shows_what_a_partial_eq_by_id_hides() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct User {
        id: u32,
        #[serde(skip)]
        banned: bool,
    }
    impl PartialEq for User {
        fn eq(&self, other: &Self) -> bool {
            self.id == other.id
        }
    }
    #[cached(name = "values.user")]
    async fn user(banned: bool) -> User {
        User { id: 1, banned }
    }
    let (logs, [a, b]) = (Logs::capture(), pair());
    for member in [&a, &b] {
        assert!(member.scope(user(true)).await.banned);
        assert!(!member.scope(user(false)).await.banned);
    }
    assert_eq!(b.stats().function("values.user").unwrap().redis_hits, 1);
    assert_eq!(logs.containing(&["values.user", "`User.banned`"]).len(), 2);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Audit {
    by: u32,
}

/// One function and one type name, with these further fields.
macro_rules! build {
    ($($(#[$attribute:meta])* $field:ident: $type:ty = $value:expr,)*) => {{
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct Member {
            age: u8,
            #[serde(flatten)]
            audit: Audit,
            $($(#[$attribute])* $field: $type,)*
        }
        let row = Member { age: 1, audit: Audit { by: 2 }, $($field: $value,)* };
        member(row).map(|row| format!("{row:?}")).boxed()
    }};
}

#[cached(ttl = "1h", key())]
async fn member<T>(row: T) -> T
where
    T: Clone
        + fmt::Debug
        + PartialEq
        + Serialize
        + serde::de::DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    row
}

/// The types have one name, since blocks are not part of it.
fn member_in(build: u8) -> BoxFuture<'static, String> {
    match build {
        0 => build!(),
        1 => build! {
            #[serde(default, skip_serializing_if = "Option::is_none")]
            suspended_at: Option<u64> = Some(5),
        },
        // It fits in the padding, so the struct's size does not change.
        2 => build! {
            #[serde(default, skip_serializing_if = "Option::is_none")]
            is_suspended: Option<bool> = Some(true),
        },
        _ => build! {
            #[serde(skip)]
            score: u64 = 5,
        },
    }
}

#[tokio::test]
async fn a_new_field_that_serde_does_not_mention_is_a_miss() {
    if let Some(mut parent) = Parent::connect() {
        let (url, build): (String, u8) = parent.receive().await;
        let runtime = Runtime::new(patient_config(url)).await.unwrap();
        let member = runtime.scope(member_in(build)).await;
        return parent
            .send(&(member, runtime.stats().function("values::member").unwrap().decode_misses));
    }
    let redis = Redis::start();
    let ask = async |build: u8| Child::spawn().ask::<(String, u64)>(&(redis.url(), build)).await;
    for (build, field) in
        [(1, "suspended_at: Some(5)"), (2, "is_suspended: Some(true)"), (3, "score: 5")]
    {
        redis.run(&["FLUSHALL"]);
        ask(0).await;
        let (member, decode_misses) = ask(build).await;
        assert!(member.contains(field) && decode_misses == 1, "{member}, {decode_misses}");
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reply {
    text: String,
    replies: Vec<Reply>,
}

#[tokio::test]
async fn a_deep_tree_is_shared_up_to_a_limit_that_the_log_names() {
    #[cached(name = "values.thread")]
    async fn thread(levels: usize) -> Reply {
        let reply = |replies| Reply { text: "yes".into(), replies };
        (1..levels).fold(reply(Vec::new()), |inner, _| reply(vec![inner]))
    }
    let (logs, [a, b]) = (Logs::capture(), pair());
    for levels in [65, 100, 256, 257] {
        assert_eq!(a.scope(thread(levels)).await, b.scope(thread(levels)).await);
    }
    let stats = b.stats().function("values.thread").unwrap().clone();
    assert_eq!((stats.redis_hits, stats.unshared), (3, 1));
    assert_eq!(logs.containing(&["values.thread", "nested more than 512 levels"]).len(), 2);
}
