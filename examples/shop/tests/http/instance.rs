//! Runs the shop's binary, and talks to it.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use cache_tests::{PATIENCE, Postgres, Process, Redis, eventually};
use reqwest::{Client, Method, Response};
use serde_json::Value;
use tempfile::TempDir;

pub const UNLIMITED: &str = "clients = { requests_per_minute = 1, allow = ['127.0.0.1'] }";

/// Nothing expires or times out, so the count of queries does not depend on the machine's speed.
const PATIENT: &str = "
    [cache]
    redis_timeout = 20
    refresh.lock_timeout = 20
    hotspot = { interval = 600, threshold = 20 }
    origins.db = { min_calls = 5, error_percent = 1, open_for = 600 }
    functions.product = { ttl = 600, timeout = 600 }
    functions.stock = { ttl = 600, timeout = 600 }
    functions.category = { ttl = 600, timeout = 600 }
    functions.front_page = { refresh_every = '1000d', timeout = 600 }
";

pub struct Servers {
    pub postgres: Postgres,
    pub redis: Redis,
}

impl Servers {
    pub fn start() -> Self {
        Self { postgres: Postgres::start(), redis: Redis::start() }
    }

    pub async fn shop(&self, clients: &str) -> Shop {
        let urls = [("DATABASE_URL", self.postgres.url()), ("REDIS_URL", self.redis.url())];
        Shop::spawn(Some(&format!("{clients}\n{PATIENT}")), &urls).ready().await
    }

    /// They start at the same time, as in a first deployment.
    pub async fn two_shops(&self) -> [Shop; 2] {
        tokio::join!(self.shop(UNLIMITED), self.shop(UNLIMITED)).into()
    }

    pub fn product_queries(&self) -> u64 {
        self.postgres.calls("select * from products where id in%")
    }
}

pub struct Shop {
    pub process: Process,
    directory: TempDir,
    client: Client,
    url: String,
}

impl Shop {
    /// Without `settings`, the shop reads the file that it comes with.
    pub fn spawn(settings: Option<&str>, variables: &[(&str, String)]) -> Self {
        let directory = TempDir::with_prefix("shop-").unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
        command.env_remove("DATABASE_URL").env_remove("REDIS_URL").env("LISTEN", "127.0.0.1:0");
        command.envs(variables.iter().cloned()).current_dir(directory.path());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        if let Some(settings) = settings {
            fs::write(directory.path().join("settings.toml"), settings).unwrap();
            command.arg("settings.toml");
        }
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { process: Process::spawn(&mut command), directory, client, url: String::new() }
    }

    pub async fn ready(mut self) -> Self {
        eventually("the shop listens", async || {
            assert_eq!(self.process.status(), None, "{}", self.log());
            let log = self.log();
            let line = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            line.map(|(url, _)| url.clone_into(&mut self.url)).is_some()
        })
        .await;
        self
    }

    /// What the shop said when it refused to start.
    pub async fn complaint(mut self) -> String {
        eventually("the shop ends", async || self.process.status().is_some()).await;
        assert_eq!(self.process.status().unwrap().code(), Some(1), "{}", self.log());
        self.log()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }

    pub async fn json(&self, path: &str) -> Value {
        self.get(path).await.error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn post(&self, path: &str) -> u16 {
        self.request(Method::POST, path).send().await.unwrap().status().as_u16()
    }

    pub async fn put(&self, path: &str, body: &Value) -> u16 {
        self.request(Method::PUT, path).json(body).send().await.unwrap().status().as_u16()
    }
}
