//! The floors: plain commands through the `redis` crate, in `MessagePack` with field names.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, RedisResult, Script,
    cmd,
};

use crate::contender::Setup;
use crate::origin::{self, Page};

const LOCK_MILLIS: u64 = 3_000;
const LOCK_RETRY: Duration = Duration::from_millis(50);

pub struct Bare {
    connection: Connection,
    ttl: Duration,
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub fn client(url: &str) -> Client {
    let info = url.into_connection_info().expect("a Redis URL");
    Client::open(info.set_tcp_settings(no_delay())).expect("a Redis URL")
}

pub async fn connect(url: &str) -> MultiplexedConnection {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    client(url).get_multiplexed_async_connection_with_config(&config).await.expect("Redis is up")
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

impl Bare {
    pub async fn connect(setup: &Setup) -> Self {
        let connection = if setup.is_cluster() {
            let client = ClusterClient::builder(setup.urls.clone()).tcp_settings(no_delay());
            let connection = client.build().expect("Redis URLs").get_async_connection().await;
            Connection::Cluster(connection.expect("the cluster is up"))
        } else {
            Connection::Single(connect(setup.url()).await)
        };
        Self { connection, ttl: setup.ttl }
    }

    /// A `GET` and, on a miss, a `SET`.
    pub async fn get_or_load(&self, id: u64) -> Page {
        match self.get(id).await {
            Some(page) => page,
            None => self.load(id).await,
        }
    }

    /// The least that a fenced miss can be: a read, a script before the load, and one after it.
    pub async fn get_or_load_scripted(&self, id: u64) -> Page {
        const CLAIM: &str = "if redis.call('HSETNX', KEYS[1], 'lease', ARGV[1]) == 1 then \
            return redis.call('EXPIRE', KEYS[1], ARGV[2]) end";
        const STORE: &str = "if redis.call('HGET', KEYS[1], 'lease') == ARGV[1] then \
            redis.call('HSET', KEYS[1], 'value', ARGV[3]) \
            return redis.call('EXPIRE', KEYS[1], ARGV[2]) end";
        static SCRIPTS: LazyLock<[Script; 2]> = LazyLock::new(|| [CLAIM, STORE].map(Script::new));

        let Connection::Single(mut connection) = self.connection.clone() else {
            unreachable!("no section runs this on a cluster")
        };
        let (key, [claim, store]) = (format!("scripted:{id}"), &*SCRIPTS);
        let stored: Option<Vec<u8>> =
            self.query(cmd("HGET").arg((&key, "value"))).await.expect("Redis answers");
        if let Some(bytes) = stored {
            return rmp_serde::from_slice(&bytes).expect("a page");
        }
        let (mut claim, mut store) = (claim.key(&key), store.key(&key));
        let terms = (id, self.ttl.as_secs());
        claim.arg(terms).invoke_async::<()>(&mut connection).await.expect("Redis answers");
        let page = origin::load(id).await;
        let bytes = rmp_serde::to_vec_named(&page).expect("a plain value");
        store.arg((terms, bytes)).invoke_async::<()>(&mut connection).await.expect("Redis answers");
        page
    }

    /// The usual hand-written protection: whoever wins `SET NX` loads, and the others poll.
    pub async fn get_or_load_locked(&self, id: u64) -> Page {
        loop {
            if let Some(page) = self.get(id).await {
                return page;
            }
            let lock = format!("lock:{id}");
            let take = cmd("SET").arg((&lock, 1, "NX", "PX", LOCK_MILLIS)).take();
            if self.query(&take).await.expect("Redis answers") {
                let page = self.get_or_load(id).await;
                self.query::<()>(cmd("DEL").arg(&lock)).await.expect("Redis answers");
                return page;
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
    }

    pub async fn set(&self, id: u64, page: &Page) -> RedisResult<()> {
        let bytes = rmp_serde::to_vec_named(page).expect("a plain value");
        self.query(cmd("SET").arg((key(id), bytes, "EX", self.ttl.as_secs()))).await
    }

    pub async fn delete(&self, id: u64) -> RedisResult<()> {
        self.query(cmd("DEL").arg(key(id))).await
    }

    async fn get(&self, id: u64) -> Option<Page> {
        let bytes: Option<Vec<u8>> =
            self.query(cmd("GET").arg(key(id))).await.expect("Redis answers");
        bytes.map(|bytes| rmp_serde::from_slice(&bytes).expect("a page"))
    }

    async fn load(&self, id: u64) -> Page {
        let page = origin::load(id).await;
        self.set(id, &page).await.expect("Redis answers");
        page
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match &self.connection {
            Connection::Single(connection) => command.query_async(&mut connection.clone()).await,
            Connection::Cluster(connection) => command.query_async(&mut connection.clone()).await,
        }
    }
}

fn key(id: u64) -> String {
    format!("bare:{id}")
}
