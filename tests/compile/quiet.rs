//! Functions that raise no warning without `#[cached]`, and so must raise none with it.
//!
//! Any build checks rustc's lints here, and `cargo clippy` checks clippy's.

#![deny(warnings, clippy::pedantic)]
#![deny(
    let_underscore_drop,
    rust_2018_idioms,
    trivial_casts,
    unreachable_pub,
    unused_lifetimes,
    unused_qualifications,
    unused_results
)]
#![expect(clippy::missing_errors_doc, reason = "the functions are samples")]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use renamed::cached;
use serde::{Deserialize, Serialize};

/// An error with no `Clone`.
#[derive(Debug)]
pub struct Fault;

/// A receiver, and a row as well.
#[derive(Clone, Debug, Deserialize)]
pub struct Repo(u32);

async fn query<T>(row: T) -> T {
    std::future::ready(row).await
}

/// No arguments and no output.
#[cached(crate = renamed)]
pub async fn nothing() {
    query(()).await;
}

/// A body of one expression on one line.
#[rustfmt::skip]
#[cached(crate = renamed)]
pub async fn short(id: u32) -> u32 { query(id).await }

const ITEMS: usize = 100;

/// Options that are converted.
#[cached(crate = renamed, bloom(items = ITEMS), weigh = |_| 8_u32, fallback = |_| async { query(None).await })]
pub async fn converted(id: u32) -> Option<u32> {
    query(Some(id)).await
}

/// A body that never ends.
#[cached(crate = renamed, entry = diverging_entry)]
pub async fn diverging(id: u32) -> u32 {
    let id = query(id).await;
    unimplemented!("{id}")
}

/// An item at the top of the body, and a temporary in its tail that borrows an argument.
#[cached(crate = renamed, skip(cell))]
pub async fn tail(cell: Mutex<u32>) -> u32 {
    const STEP: u32 = 1;
    let step = query(STEP).await;
    cell.lock().map_or(0, |number| *number + step)
}

/// Arguments that are unused, or used only by the key.
#[cached(crate = renamed, skip(_db))]
pub async fn unused_arguments(_db: &str, _: u8, _old: u32, revision: u32, name: &str) -> u32 {
    query(1).await
}

/// The same in the background, with an entry.
#[cached(crate = renamed, strategy = "logical_expire", skip(_db), entry = unused_entry)]
pub async fn unused_in_background(_db: &str, _: u8, _old: u32, revision: u32) -> u32 {
    query(1).await
}

/// Patterns and `mut`.
#[cached(crate = renamed, strategy = "never_expire", key(low, at), entry = patterns_entry)]
pub async fn patterns((low, mut high): (u32, u32), mut at: u32, name: Option<&str>) -> usize {
    high += low;
    at += high;
    query((at, name)).await.1.map_or(0, str::len)
}

/// An entry that borrows, in a generic function.
#[cached(crate = renamed, entry = generic_entry)]
pub async fn generic<T: Serialize, const N: usize>(
    ids: &[T],
    names: impl Serialize + IntoIterator<Item = &str>,
) -> usize {
    query(N + ids.len() + names.into_iter().count()).await
}

/// Nearly every option.
#[cached(
    crate = renamed,
    strategy = "logical_expire",
    ttl = 3600,
    max_stale = "250ms",
    stale_if_error = "forever",
    null_ttl = Duration::from_secs(5),
    jitter = 0,
    ttl_from = |row| Duration::from_secs(row.as_ref().map_or(1, |_| 10)),
    key(id, name.to_lowercase()),
    secret,
    name = "every-option",
    version = 1_000_000,
    tags("catalog", ("name", name)),
    tier = "both",
    weigh = size_of_val,
    verify = false,
    clone_error = |_| Fault,
    error_ttl = 0.5,
    origin = "db",
    failure_if = |_| true,
    timeout = 2,
    fallback = |_why| query(Ok(Some(name.to_owned()))).await,
    valid_if = id > 0 && !name.is_empty(),
    bloom(items = 1_000_000, error = 0.000_001),
    entry = every_option_entry,
)]
pub async fn every_option(id: i64, name: &str) -> Result<Option<String>, Fault> {
    query(Ok(Some(format!("{id} {name}")))).await
}

/// A negated comparison of floats, which clippy would object to in the user's own code.
#[cached(crate = renamed, valid_if = share > 0.5, key(share.to_bits()))]
pub async fn partial_order(share: f64) -> Option<f64> {
    query(Some(share)).await
}

/// A lint level on the function still covers its body.
#[cached(crate = renamed, entry = expecting_entry)]
#[expect(clippy::cast_possible_truncation)]
pub async fn expecting(id: u64) -> u32 {
    query(id as u32).await
}

impl Repo {
    /// `&self`, unused by the body.
    #[cached(crate = renamed, skip(self))]
    pub async fn by_ref(&self) -> u32 {
        query(1).await
    }

    /// `&mut self`.
    #[cached(crate = renamed, key(self.0), entry = by_mut_entry)]
    pub async fn by_mut(&mut self) -> u32 {
        self.0 += 1;
        query(self.0).await
    }

    /// `mut self`, in a format string.
    #[cached(crate = renamed, strategy = "logical_expire", key(self.0), entry = by_value_entry)]
    pub async fn by_value(mut self) -> String {
        self.0 += 1;
        query(format!("{self:?}")).await
    }

    /// An `Arc`, unused by the body.
    #[cached(crate = renamed, strategy = "never_expire", skip(self))]
    pub async fn by_arc(self: &Arc<Self>) -> u32 {
        query(1).await
    }
}

/// A boxed trait.
#[async_trait]
pub trait Find: Clone + Send + Sync + 'static {
    /// A required method.
    async fn find(&self, name: &str, range: (u32, u32), at: u32, _: u8) -> Result<u32, Fault>;

    /// A provided method.
    #[cached(crate = renamed, skip(self))]
    async fn count(&self, (low, high): (u32, u32), _: u8) -> u32 {
        high - low
    }
}

#[async_trait]
impl Find for Repo {
    #[cached(crate = renamed, strategy = "logical_expire", key(self.0, name, low, at))]
    async fn find(
        &self,
        name: &str,
        (low, mut high): (u32, u32),
        mut at: u32,
        _: u8,
    ) -> Result<u32, Fault> {
        high += low;
        at += high;
        Ok(at)
    }
}

/// A batch with borrowed and owned arguments.
#[cached(crate = renamed, skip(repo), batch(id in ids, by = |row| *row), tags(id), valid_if = *id > 0, weigh = |_| 4)]
pub async fn listed(repo: &Repo, shop: String, ids: &[u32]) -> Result<Vec<u32>, Fault> {
    drop(shop);
    Ok(ids.iter().map(|id| id + repo.0).collect())
}

/// One in the background.
#[cached(crate = renamed, strategy = "never_expire", batch(ids, by = |row| *row, gather = "1ms"), entry = kept_entry)]
pub async fn kept(mut ids: Vec<u32>) -> Vec<u32> {
    ids.sort_unstable();
    ids
}
