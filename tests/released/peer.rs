//! One process of the fleet. Both the released commit and the current code compile this file.
//!
//! Paths of functions and types are part of what is stored, so both know it as `released::peer`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cache_runtime::{LocalConfig, RefreshConfig, cached, runtime, warm};
use cache_tests::{Parent, finishes, patient_config};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

/// Longer than any test, so that no timer does a message's work.
const HOUR: Duration = Duration::from_hours(1);

pub type Row = Option<u64>;

/// Each has one answer, `null` unless it says otherwise.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Sets the row that this process's loads find.
    Write(Row),
    /// Answers with the number of loads that have begun.
    Loads,
    /// Begins a call whose load, if it has one, reads the row and then waits for `Finish`.
    Start(Function, u64),
    /// Answers with that call's value.
    Finish,
    /// Builds the filter from the ids below this one.
    BuildFilter(u64),
    On(Function, u64, Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Answers with the value.
    Call,
    /// Answers with whether there is a fresh value.
    IsFresh,
    /// Stores the row as a pair.
    Warm,
    Invalidate,
    Expire,
    /// Stores the row.
    Set,
    Refresh,
    InvalidateTag,
    Clear,
}

#[derive(Default)]
struct Origin {
    row: Row,
    loads: u64,
    is_held: bool,
}

static ORIGIN: LazyLock<watch::Sender<Origin>> = LazyLock::new(watch::Sender::default);

async fn load<T: FromRow>() -> T {
    let row = ORIGIN.borrow().row;
    ORIGIN.send_modify(|origin| origin.loads += 1);
    ORIGIN.subscribe().wait_for(|origin| !origin.is_held).await.unwrap();
    T::from_row(row)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    title: String,
    price: f64,
    stock: BTreeMap<String, Vec<u64>>,
    state: State,
    note: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Listed { since: u64 },
}

trait FromRow {
    fn from_row(row: Row) -> Self;
}

impl FromRow for Row {
    fn from_row(row: Row) -> Self {
        row
    }
}

impl FromRow for u64 {
    fn from_row(row: Row) -> Self {
        row.unwrap()
    }
}

impl FromRow for Product {
    fn from_row(row: Row) -> Self {
        let number = row.unwrap();
        Self {
            title: format!("thé {number}"),
            price: 2.5,
            stock: [("north".into(), vec![number, u64::MAX])].into(),
            state: State::Listed { since: number },
            note: None,
        }
    }
}

macro_rules! body {
    () => {
        load()
    };
    ($call:expr) => {
        $call
    };
}

macro_rules! functions {
    ($id:ident; $($variant:ident: $name:ident, $entry:ident -> $value:ty, ($($option:tt)*) $(calls $inner:ident)?;)*) => {
        $(#[cached(entry = $entry, $($option)*)]
        async fn $name(shop: &str, $id: u64) -> $value {
            _ = (shop, $id);
            body!($($inner(shop, $id))?).await
        })*

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Function {
            $($variant),*
        }

        impl Function {
            /// What a load of `row` gives.
            pub fn value(self, row: Row) -> Value {
                match self {
                    $(Self::$variant => json!(<$value>::from_row(row))),*
                }
            }

            async fn act(self, id: u64, action: Action) -> Value {
                let row = ORIGIN.borrow().row;
                match self {$(Self::$variant => {
                    let entry = $entry(SHOP, id);
                    match action {
                        Action::Call => return json!($name(SHOP, id).await),
                        Action::IsFresh => {
                            return json!(entry.peek().await.is_some_and(|found| !found.stale));
                        }
                        Action::Warm => {
                            assert_eq!(warm([(entry, <$value>::from_row(row))]).await.stored, 1);
                        }
                        Action::Invalidate => entry.invalidate().await.unwrap(),
                        Action::Expire => entry.expire().await.unwrap(),
                        Action::Set => entry.set(<$value>::from_row(row)).await.unwrap(),
                        Action::Refresh => _ = entry.refresh().await,
                        Action::InvalidateTag => runtime().invalidate_tag(tag(id)).await.unwrap(),
                        Action::Clear => runtime().clear(stringify!($name)).await.unwrap(),
                    }
                })*}
                Value::Null
            }
        }
    };
}

/// A key part that needs escaping.
pub const SHOP: &str = "red {hat}: 100%";

fn tag(id: u64) -> (&'static str, u64) {
    ("product", id)
}

functions! {
    id;
    Plain: plain, plain_entry -> u64, ();
    Record: record, record_entry -> Product, ();
    Optional: optional, optional_entry -> Row, ();
    Versioned: versioned, versioned_entry -> u64, (version = 7);
    Filtered: filtered, filtered_entry -> Row, (bloom(items = 10_000));
    Tagged: tagged, tagged_entry -> u64, (tags("all", tag(id)));
    Secret: secret, secret_entry -> u64, (secret, tags(tag(id)));
    Logical: logical, logical_entry -> u64, (strategy = "logical_expire", tags(tag(id)));
    Pinned: pinned, pinned_entry -> u64, (strategy = "never_expire", tags(tag(id)));
    Remote: remote, remote_entry -> u64, (tier = "redis", tags(tag(id)));
    Local: local, local_entry -> u64, (tier = "local", tags(tag(id)));
    Nested: nested, nested_entry -> u64, (tier = "redis") calls tagged;
    Beacon: beacon, beacon_entry -> Row, (tier = "local");
}

/// Takes a URL, and then obeys until the parent is gone.
pub async fn serve(mut parent: Parent) {
    let config = patient_config(parent.receive::<String>().await)
        .ttl(HOUR)
        .local(LocalConfig::default().max_age(HOUR))
        .refresh(RefreshConfig::default().lock_timeout(HOUR).takeover_after(HOUR));
    cache_runtime::init(config).await.unwrap();
    parent.send(&());
    let mut started = None;
    loop {
        let mut answer = Value::Null;
        match parent.receive().await {
            Order::Write(row) => ORIGIN.send_modify(|origin| origin.row = row),
            Order::Loads => answer = json!(ORIGIN.borrow().loads),
            Order::Start(function, id) => {
                ORIGIN.send_modify(|origin| origin.is_held = true);
                started = Some(tokio::spawn(function.act(id, Action::Call)));
            }
            Order::Finish => {
                ORIGIN.send_modify(|origin| origin.is_held = false);
                answer = finishes("the call", started.take().unwrap()).await.unwrap();
            }
            Order::BuildFilter(end) => {
                let keys = (0..end).map(|id| (SHOP, id));
                assert_eq!(runtime().build_filter("filtered", keys).await.unwrap(), end);
            }
            Order::On(function, id, action) => answer = function.act(id, action).await,
        }
        parent.send(&answer);
    }
}
