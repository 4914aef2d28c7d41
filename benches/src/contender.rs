//! The caches that can share a page through Redis, and the floors, behind one interface.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cache_runtime::{Config, RedisTarget, cached};
use cached::macros::concurrent_cached;
use cached::{AsyncRedisCache, ConcurrentCachedAsyncExt, RedisCacheError};
use multi_tier_cache::serialization::BincodeSerializer;
use multi_tier_cache::{
    CacheManager, CacheSerializer, CacheStrategy, InvalidationConfig, L1Cache, L2Cache,
    MokaCacheConfig,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bare::Bare;
use crate::origin::{self, Page};

/// Longer than any section.
pub const LONG_TTL: Duration = Duration::from_mins(10);
/// As many as `redis` keeps for client-side caching.
pub const LOCAL_ENTRIES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Mutex,
    LogicalExpire,
    RedisTier,
    Tagged,
    Cached,
    CachedClientSide,
    MultiTier,
    Moka,
    Bare,
    BareScripts,
    SetNx,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "`mutex`",
            Self::LogicalExpire => "`logical_expire`",
            Self::RedisTier => "`tier = \"redis\"`",
            Self::Tagged => "with two tags",
            Self::Cached => "`cached`, Redis",
            Self::CachedClientSide => "`cached`, client-side",
            Self::MultiTier => "`multi-tier-cache`",
            Self::Moka => "`moka`",
            Self::Bare => "bare commands",
            Self::BareScripts => "two bare scripts",
            Self::SetNx => "`SET NX`, 50 ms retry",
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Mutex | Self::LogicalExpire | Self::RedisTier | Self::Tagged)
    }
}

/// Where the contenders connect, and how long they keep a page.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// One server, or the nodes of a cluster.
    pub urls: Vec<String>,
    pub ttl: Duration,
    /// For the peers that can be told how many to keep in the process.
    pub local_entries: u64,
}

impl Setup {
    pub fn new(url: String, ttl: Duration) -> Self {
        Self { urls: vec![url], ttl, local_entries: LOCAL_ENTRIES as u64 }
    }

    pub fn url(&self) -> &str {
        &self.urls[0]
    }

    pub fn is_cluster(&self) -> bool {
        self.urls.len() > 1
    }

    /// The same for our cache, whose other settings stay at their defaults.
    pub fn config(&self) -> Config {
        let target =
            if self.is_cluster() { RedisTarget::cluster(&self.urls) } else { self.url().into() };
        Config::redis(target).ttl(self.ttl)
    }
}

/// `cached` builds its store inside the attribute, which can reach only a static.
static CACHED_SETUP: OnceLock<Setup> = OnceLock::new();

pub enum Contender {
    Mutex,
    LogicalExpire,
    RedisTier,
    Tagged,
    Cached,
    CachedClientSide,
    MultiTier(CacheManager, CacheStrategy),
    Moka(Moka<u64, Page>),
    Bare(Bare),
    BareScripts(Bare),
    SetNx(Bare),
}

impl Contender {
    pub async fn connect(kind: Kind, setup: &Setup) -> Arc<Self> {
        CACHED_SETUP.get_or_init(|| setup.clone());
        Arc::new(match kind {
            Kind::Mutex => Self::Mutex,
            Kind::LogicalExpire => Self::LogicalExpire,
            Kind::RedisTier => Self::RedisTier,
            Kind::Tagged => Self::Tagged,
            Kind::Cached => Self::Cached,
            Kind::CachedClientSide => Self::CachedClientSide,
            Kind::MultiTier => {
                Self::MultiTier(multi_tier(setup).await, CacheStrategy::Custom(setup.ttl))
            }
            Kind::Moka => Self::Moka(moka(setup.local_entries, setup.ttl)),
            Kind::Bare => Self::Bare(Bare::connect(setup).await),
            Kind::BareScripts => Self::BareScripts(Bare::connect(setup).await),
            Kind::SetNx => Self::SetNx(Bare::connect(setup).await),
        })
    }

    pub async fn get(&self, id: u64) -> Page {
        match self {
            Self::Mutex => mutex(id).await,
            Self::LogicalExpire => logical_expire(id).await,
            Self::RedisTier => redis_tier(id).await,
            Self::Tagged => tagged(id).await,
            Self::Cached => cached_redis(id).await.expect("Redis answers"),
            Self::CachedClientSide => cached_client_side(id).await.expect("Redis answers"),
            Self::MultiTier(cache, ttl) => {
                let (key, load) = (multi_tier_key(id), async || Ok(origin::load(id).await));
                cache.get_or_compute_typed(&key, ttl.clone(), load).await.expect("Redis answers")
            }
            Self::Moka(cache) => cache.get_with(id, origin::load(id)).await,
            Self::Bare(bare) => bare.get_or_load(id).await,
            Self::BareScripts(bare) => bare.get_or_load_scripted(id).await,
            Self::SetNx(bare) => bare.get_or_load_locked(id).await,
        }
    }

    pub async fn invalidate(&self, id: u64) {
        let is_done = match self {
            Self::Mutex => mutex_entry(id).invalidate().await.is_ok(),
            Self::Cached | Self::CachedClientSide => {
                let store = CACHED_REDIS.get_or_init(|| cached_store(false)).await;
                store.async_delete(&id).await.is_ok()
            }
            Self::MultiTier(cache, _) => cache.invalidate(&multi_tier_key(id)).await.is_ok(),
            Self::Bare(bare) => bare.delete(id).await.is_ok(),
            _ => unreachable!("no section invalidates this contender"),
        };
        assert!(is_done, "Redis takes an invalidation");
    }

    /// Stores a new page, as after a write.
    pub async fn set(&self, id: u64) {
        let is_done = match self {
            Self::Mutex => mutex_entry(id).set(origin::load(id).await).await.is_ok(),
            Self::Cached => cached_redis_prime_cache(id).await.is_ok(),
            Self::MultiTier(cache, ttl) => {
                let bytes = SERIALIZER.serialize(&origin::load(id).await).expect("a plain value");
                cache.set_with_broadcast(&multi_tier_key(id), bytes, ttl.clone()).await.is_ok()
            }
            Self::Bare(bare) => bare.set(id, &origin::load(id).await).await.is_ok(),
            _ => unreachable!("no section sets this contender"),
        };
        assert!(is_done, "Redis takes a value");
    }
}

#[cached(entry = mutex_entry)]
pub async fn mutex(id: u64) -> Page {
    origin::load(id).await
}

#[cached(strategy = "logical_expire")]
async fn logical_expire(id: u64) -> Page {
    origin::load(id).await
}

#[cached(tier = "redis")]
async fn redis_tier(id: u64) -> Page {
    origin::load(id).await
}

#[cached(tier = "redis", tags("catalog", ("shop", id % 100)))]
async fn tagged(id: u64) -> Page {
    origin::load(id).await
}

#[concurrent_cached(
    ty = "AsyncRedisCache<u64, Page>",
    create = { cached_store(false).await },
    map_error = |error| error
)]
async fn cached_redis(id: u64) -> Result<Page, RedisCacheError> {
    Ok(origin::load(id).await)
}

#[concurrent_cached(
    ty = "AsyncRedisCache<u64, Page>",
    create = { cached_store(true).await },
    map_error = |error| error
)]
async fn cached_client_side(id: u64) -> Result<Page, RedisCacheError> {
    Ok(origin::load(id).await)
}

pub async fn cached_store<V: Serialize + DeserializeOwned + Send>(
    client_side: bool,
) -> AsyncRedisCache<u64, V> {
    let setup = CACHED_SETUP.get().expect("a contender has connected");
    let builder = AsyncRedisCache::builder("page").ttl(setup.ttl).connection_string(setup.url());
    builder.client_side_caching(client_side).build().await.expect("Redis is up")
}

/// With the hasher that `moka` advises for speed.
pub type Moka<K, V> = moka::future::Cache<K, V, ahash::RandomState>;

pub fn moka<K, V>(entries: u64, ttl: Duration) -> Moka<K, V>
where
    K: Eq + std::hash::Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let builder = moka::future::Cache::builder().max_capacity(entries).time_to_live(ttl);
    builder.build_with_hasher(ahash::RandomState::new())
}

/// The fastest of its three.
const SERIALIZER: CacheSerializer = CacheSerializer::Bincode(BincodeSerializer);

pub async fn multi_tier(setup: &Setup) -> CacheManager {
    // Without these limits it keeps a local copy for minutes, whatever the ttl.
    let limits = MokaCacheConfig {
        max_capacity: setup.local_entries,
        time_to_live: setup.ttl,
        time_to_idle: setup.ttl,
    };
    let local = Arc::new(L1Cache::new(limits).expect("valid limits"));
    let shared = Arc::new(L2Cache::with_url(setup.url()).await.expect("Redis is up"));
    let messages = InvalidationConfig::default();
    let cache = CacheManager::new_with_invalidation(local, shared, setup.url(), messages).await;
    let mut cache = cache.expect("Redis is up");
    cache.set_serializer(SERIALIZER);
    cache
}

pub fn multi_tier_key(id: u64) -> String {
    format!("multi-tier:{id}")
}
