//! Passwords and tokens that change while the cache runs.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use cache_runtime::{Config, RedisState, RedisTarget};
use cache_tests::{Logs, Proxy, Redis, Sentinels, Traffic, eventually, patient_config};
use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{BasicAuth, ErrorKind, RedisResult, StreamingCredentialsProvider};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{Member, SECRET, assert_says, refusal, sharing_works};

struct PasswordFile(TempDir);

impl PasswordFile {
    fn with(content: impl AsRef<[u8]>) -> Self {
        let file = Self(TempDir::new().unwrap());
        fs::write(file.path(), content).unwrap();
        file
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("password")
    }
}

/// Gives the current user and password, and then each new pair. No user is a failure.
#[derive(Clone)]
struct Tokens(watch::Sender<(&'static str, String)>);

impl StreamingCredentialsProvider for Tokens {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let mut current = self.0.subscribe();
        current.mark_changed();
        let pairs = stream::unfold(current, async |mut current| {
            current.changed().await.ok()?;
            let pair = match current.borrow_and_update().clone() {
                ("", why) => Err((ErrorKind::Io, "no token", why).into()),
                ("panic", _) => panic!("a provider's bug"),
                (user, password) => Ok(BasicAuth::new(user.into(), password)),
            };
            Some((pair, current))
        });
        pairs.boxed()
    }
}

fn locked() -> Redis {
    Redis::start_with(&[&format!("requirepass {SECRET}")])
}

fn drop_clients(redis: &Redis) {
    redis.run(&["CLIENT", "KILL", "USER", "default"]);
}

#[tokio::test]
async fn a_password_file_is_read_as_it_is_saved_and_for_each_connection() {
    let (redis, file) = (locked(), PasswordFile::with(format!("\u{feff}{SECRET}\r\n")));
    let table = format!(
        "redis = {{ url = '{}', password_file = {:?} }}",
        redis.url(),
        file.path().to_str().unwrap()
    );
    let config: Config = toml::from_str(&format!("{table}\nredis_timeout = 20")).unwrap();
    let (a, b) = Member::pair(config).await;
    sharing_works(&a, &b).await;

    redis.run(&["CONFIG", "SET", "requirepass", " new one "]);
    drop_clients(&redis);
    a.sees_redis(RedisState::Down).await;
    fs::write(file.path(), " new one \n").unwrap();
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_bad_password_file_is_named() {
    let redis = locked();
    let utf16: Vec<_> =
        format!("\u{feff}{SECRET}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, cause) in [
        (&b"\n"[..], "it is empty"),
        (b"hunter2\nhunter2\n", "more than one line"),
        (&utf16, "UTF-8"),
        (b"hunter2, but wrong", "wrong password"),
    ] {
        let file = PasswordFile::with(content);
        let target = RedisTarget::url(redis.url()).password_file(file.path());
        assert_says(&refusal(patient_config(target).require_redis(false)).await, cause);
    }
    let target = RedisTarget::url(redis.url()).password_file("/absent/password");
    assert_says(&refusal(patient_config(target)).await, "`password_file` /absent/password");
    let both = "redis = { url = 'redis://a', password = 'b', password_file = 'c' }";
    assert_says(toml::from_str::<Config>(both).unwrap_err().message(), "only one of");
}

/// Each tokio runtime needs a connection of its own.
fn invalidate_on_a_new_connection(member: &Member) {
    let tokio = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| {
        _ = scope.spawn(|| tokio().block_on(member.invalidate_row("key")).unwrap());
    });
}

#[tokio::test]
async fn a_refused_login_does_not_cost_the_connections_that_work() {
    let (redis, logs) = (locked(), Logs::capture());
    let (a, b) = Member::pair(patient_config(RedisTarget::url(redis.url()).password(SECRET))).await;
    sharing_works(&a, &b).await;
    redis.run(&["CONFIG", "SET", "requirepass", "other"]);
    invalidate_on_a_new_connection(&a);
    sharing_works(&a, &b).await;
    assert_eq!(logs.containing(&[&redis.address(), "unavailable"]), [""; 0]);
}

/// The file is a step behind the server, and each step needs a new connection.
async fn rotate_under_traffic(rounds: usize, pause: Duration) {
    let (redis, file) = (locked(), PasswordFile::with(SECRET));
    let target = RedisTarget::url(redis.url()).password_file(file.path());
    let ((a, b), is_over) = (Member::pair(patient_config(target)).await, AtomicBool::new(false));
    let traffic = async {
        let mut count = 0;
        while !is_over.load(SeqCst) {
            count += 1;
            b.origin.write(count);
            a.invalidate_remote("key").await.unwrap();
            assert_eq!(b.remote("key").await, count);
        }
        count
    };
    let rotation = async {
        for round in 0..rounds {
            let password = format!("{SECRET}-{round}");
            redis.run(&["CONFIG", "SET", "requirepass", &password]);
            invalidate_on_a_new_connection(&a);
            fs::write(file.path(), password).unwrap();
            invalidate_on_a_new_connection(&a);
            tokio::time::sleep(pause).await;
        }
        is_over.store(true, SeqCst);
    };
    let (count, ()) = tokio::join!(traffic, rotation);
    println!("{count} invalidations across {rounds} passwords");
}

#[tokio::test]
async fn rotating_a_password_fails_no_invalidation() {
    rotate_under_traffic(20, Duration::from_millis(1)).await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn rotating_a_password_for_a_minute_fails_no_invalidation() {
    rotate_under_traffic(20, Duration::from_secs(3)).await;
}

#[tokio::test]
async fn an_invalidation_outlives_its_connection() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let member = Member::join(proxy.config()).await;
    member.row("key").await;
    proxy.hold_replies(Traffic::Data);
    let close = async {
        eventually("it is on its way", async || proxy.is_holding()).await;
        proxy.close(Traffic::Data);
        proxy.heal();
    };
    assert_eq!(tokio::join!(member.invalidate_row("key"), close).0, Ok(()));
}

#[tokio::test]
async fn open_connections_log_in_again_with_each_token() {
    let users =
        ["first", "second"].map(|user| format!("user {user} on >{SECRET}-{user} ~* &* +@all"));
    let redis = Redis::start_with(&["user default off", &users[0], &users[1]]);
    let tokens = Tokens(watch::Sender::new(("first", format!("{SECRET}-first"))));
    let (a, b) =
        Member::pair(patient_config(RedisTarget::url(redis.url()).credentials(tokens.clone())))
            .await;
    sharing_works(&a, &b).await;

    tokens.0.send_replace(("second", format!("{SECRET}-second")));
    let clients = || redis.query::<String>(&["CLIENT", "LIST"]);
    eventually("no connection has the old login", async || !clients().contains("user=first")).await;
    assert_eq!(redis.query::<u64>(&["CLIENT", "KILL", "USER", "first"]), 0);
    sharing_works(&a, &b).await;
    redis.run(&["CLIENT", "KILL", "USER", "second"]);
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_provider_that_hangs_does_not_cost_the_connections_that_work() {
    struct Stalling(Tokens, watch::Receiver<bool>);
    impl StreamingCredentialsProvider for Stalling {
        fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
            if *self.1.borrow() { stream::pending().boxed() } else { self.0.subscribe() }
        }
    }
    let (redis, (stall, stalled)) = (locked(), watch::channel(false));
    let provider = Stalling(Tokens(watch::Sender::new(("default", SECRET.into()))), stalled);
    let member =
        Member::join(patient_config(RedisTarget::url(redis.url()).credentials(provider))).await;
    stall.send_replace(true);
    invalidate_on_a_new_connection(&member);
    assert_eq!(member.runtime.health().redis, RedisState::Up);
}

#[tokio::test]
async fn a_provider_that_fails_is_an_outage() {
    let redis = locked();
    let tokens = Tokens(watch::Sender::new(("", "the token service is down".into())));
    let config = patient_config(RedisTarget::url(redis.url()).credentials(tokens.clone()));
    let message = refusal(config.clone()).await;
    assert_says(&message, "the credentials provider failed");
    assert_says(&message, "the token service is down");
    tokens.0.send_replace(("panic", String::new()));
    assert_says(&refusal(config.clone()).await, "it panicked");

    let (a, b) = Member::pair(config.require_redis(false)).await;
    assert_eq!(a.runtime.health().redis, RedisState::Down);
    tokens.0.send_replace(("default", SECRET.into()));
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_sentinel_may_have_a_password_that_its_master_lacks() {
    let deployment = Sentinels::start().await;
    let sentinel = &deployment.sentinels[0];
    sentinel.run(&["ACL", "SETUSER", "default", "resetpass", &format!(">{SECRET}")]);
    for login in [format!(":{SECRET}"), "harness:harness".into(), format!("default:{SECRET}")] {
        let target =
            RedisTarget::sentinel([format!("redis://{login}@{}", sentinel.address())], "cache");
        let (a, b) = Member::pair(patient_config(target)).await;
        sharing_works(&a, &b).await;
    }
    deployment.master().run(&["CONFIG", "SET", "requirepass", "other"]);
    let target =
        RedisTarget::sentinel([format!("redis://:{SECRET}@{}", sentinel.address())], "cache");
    let cause = format!("the master at {}: authentication failed", deployment.master().address());
    assert_says(&refusal(patient_config(target)).await, &cause);
}
