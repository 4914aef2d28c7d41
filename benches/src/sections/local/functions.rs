//! The same functions under our attribute and under `cached`'s fastest store with expiry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use serde::Serialize;
use uuid::Uuid;

use crate::origin::{Listing, counted};

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Query {
    pub shop: u32,
    pub page: u64,
    pub locale: String,
    pub in_stock: bool,
}

pub struct Repository;

#[async_trait]
pub trait Store: Sync {
    async fn find(&self, id: u64) -> u64;
}

/// Stands for a function that needs no cache: what `#[async_trait]` costs by itself.
pub struct Uncached;

#[async_trait]
impl Store for Uncached {
    async fn find(&self, id: u64) -> u64 {
        id
    }
}

#[async_trait]
impl Store for crate::contender::Moka<u64, u64> {
    async fn find(&self, id: u64) -> u64 {
        self.get_with(id, async { counted(id) }).await
    }
}

/// Writes each function twice: in the module `ours`, and in `theirs`.
macro_rules! twins {
    ($($function:item)*) => {
        pub mod ours {
            use super::{Arc, Listing, Query, Uuid, counted};
            $(#[cache_runtime::cached(ttl = 600)] $function)*
        }

        pub mod theirs {
            use super::{Arc, Listing, Query, Uuid, counted};
            $(#[cached::macros::concurrent_cached(ttl_secs = 600)] $function)*
        }
    };
}

twins! {
    pub async fn integer(id: u64) -> u64 { counted(id) }
    pub async fn tuple(shop: u32, id: u64) -> u64 { counted(u64::from(shop) + id) }
    pub async fn text(mail: &str) -> u64 { counted(mail.len() as u64) }
    pub async fn uuid(id: Uuid) -> u64 { counted(id.as_u64_pair().0) }
    pub async fn query(query: &Query) -> u64 { counted(query.page) }
    pub async fn shared(id: u64) -> Arc<Listing> { counted(Arc::new(Listing::sample(id))) }
    pub async fn product(id: u64) -> Listing { counted(Listing::sample(id)) }
}

#[cache_runtime::cached(ttl = 600)]
pub async fn our_absent(id: u64) -> Option<u64> {
    counted(id).checked_sub(u64::MAX)
}

#[cached::macros::concurrent_cached(ttl_secs = 600, cache_none = true)]
pub async fn their_absent(id: u64) -> Option<u64> {
    counted(id).checked_sub(u64::MAX)
}

impl Repository {
    #[cache_runtime::cached(ttl = 600, skip(self))]
    pub async fn ours(&self, id: u64) -> u64 {
        counted(id)
    }

    #[cached::macros::concurrent_cached(ttl_secs = 600, in_impl = true)]
    pub async fn theirs(&self, id: u64) -> u64 {
        counted(id)
    }
}

pub struct OurStore;

#[async_trait]
impl Store for OurStore {
    #[cache_runtime::cached(ttl = 600, skip(self))]
    async fn find(&self, id: u64) -> u64 {
        counted(id)
    }
}

/// `cached` adds items beside a method, which a trait impl cannot hold, so this one delegates.
pub struct TheirStore;

#[async_trait]
impl Store for TheirStore {
    async fn find(&self, id: u64) -> u64 {
        theirs::integer(id).await
    }
}

#[cache_runtime::cached(ttl = 600, strategy = "logical_expire")]
pub async fn logical_expire(id: u64) -> u64 {
    counted(id)
}

#[cache_runtime::cached(strategy = "never_expire", refresh_every = "1h")]
pub async fn never_expire(id: u64) -> u64 {
    counted(id)
}

#[cache_runtime::cached(ttl = 600, entry = with_entry_entry)]
pub async fn with_entry(id: u64) -> u64 {
    counted(id)
}

#[cache_runtime::cached(ttl = 600, tags("catalog", ("shop", id % 100)))]
pub async fn tagged(id: u64) -> u64 {
    counted(id)
}

/// Only its first load ends, so once it has been expired it stays stale.
#[cache_runtime::cached(ttl = 600, strategy = "logical_expire", entry = stalling_entry)]
pub async fn stalling(id: u64) -> u64 {
    static HAS_LOADED: AtomicBool = AtomicBool::new(false);
    if HAS_LOADED.swap(true, Ordering::Relaxed) {
        std::future::pending::<()>().await;
    }
    counted(id)
}
