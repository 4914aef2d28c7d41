//! Wrong settings at start-up, and garbage in Redis afterwards.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpListener;

use cache_runtime::{Config, RedisTarget};
use cache_tests::{Logs, Port, Redis, eventually, patient_config};

use super::{Member, SECRET, assert_says, refusal, sharing_works};

#[tokio::test]
async fn a_malformed_target_is_named_without_its_password() {
    let port = Port::reserve();
    let (at, url) = (port.address(), port.url());
    for (target, cause) in [
        (at.clone().into(), "not a Redis URL"),
        (format!("http://:{SECRET}@{at}").into(), "not a Redis URL"),
        (format!("redis://:{SECRET}/x@{at}").into(), "percent-encode"),
        (format!("redis://127.0.0.1:{}#{SECRET}@{at}", port.number()).into(), "percent-encode"),
        (format!("{url}?password={SECRET}").into(), "unknown option"),
        (format!("{url}?protocol={SECRET}").into(), "protocol"),
        (format!("{url}/{SECRET}").into(), "database number"),
        (format!("{url}/-1").into(), "negative"),
        (format!("redis://{SECRET}@{at}").into(), "without a password"),
        (RedisTarget::cluster([""; 0]), "empty"),
        (serde_json::from_str(r#"{"cluster": "redis://127.0.0.1,127.0.0.1"}"#).unwrap(), "comma"),
        (RedisTarget::cluster([&url]).database_number(1), "only database 0"),
        (RedisTarget::cluster([url.clone(), format!("rediss://{at}")]), "mix"),
        (RedisTarget::sentinel([&url], ""), "`master` is empty"),
    ] {
        let config = Config::redis(target).require_redis(false);
        assert!(!format!("{config:?}").contains(SECRET), "{config:?}");
        let message = refusal(config).await;
        assert_says(&message, "`redis`");
        assert_says(&message, cause);
    }
    assert_says(&refusal(Config::redis(url).backup("nonsense")).await, "`backup`");
}

#[test]
fn a_malformed_table_is_named_without_its_password() {
    for (table, cause) in [
        (r#"{"clutser": []}"#, "unknown field `clutser`"),
        (r#"{"sentinel": ["redis://:hunter2@a"]}"#, "needs `master`"),
        (r#"{"url": "redis://:hunter2@a", "master": "m"}"#, "only with `sentinel`"),
        (r#"{"url": "redis://a", "cluster": ["redis://:hunter2@b"]}"#, "exactly one"),
        (r#"{"cluster": [["redis://:hunter2@a"]]}"#, "list of Redis URLs"),
        (r#"{"url": "redis://a", "password": ["hunter2"]}"#, "as a string"),
        (r#"["redis://:hunter2@a"]"#, "a Redis URL, or a table"),
    ] {
        let error =
            serde_json::from_str::<Config>(&format!(r#"{{"redis": {table}}}"#)).unwrap_err();
        assert_says(&error.to_string(), cause);
        assert!(!error.to_string().contains(SECRET), "{error}");
    }
}

#[test]
fn a_list_in_one_string_keeps_the_commas_of_its_passwords() {
    let table = r#"{"redis": {"cluster": "redis://:a,hunter2@one:1 , redis://:a,hunter2@two:2"}}"#;
    let shown = format!("{:?}", serde_json::from_str::<Config>(table).unwrap());
    assert_says(&shown, r#"["one:1", "two:2"]"#);
    assert!(!shown.contains(SECRET), "{shown}");
}

#[tokio::test]
async fn a_server_that_refuses_us_fails_start_up_even_if_it_is_not_required() {
    let nobody = Port::reserve();
    let (open, logs) = (Redis::start(), Logs::capture());
    let locked = Redis::start_with(&["requirepass right"]);
    let replica = Redis::start_with(&[
        &format!("replicaof 127.0.0.1 {}", nobody.number()),
        "replica-read-only no",
    ]);
    let at = |redis: &Redis| RedisTarget::url(redis.url());
    for (target, cause) in [
        (at(&locked), "a password is required"),
        (at(&locked).password(SECRET), "wrong password"),
        (at(&locked).username("nobody").password(SECRET), "user name"),
        (at(&open).password(SECRET), "takes no password"),
        (at(&open).database_number(99), "selecting the database"),
        (at(&replica), "read-only"),
        (RedisTarget::cluster([open.url()]), "cluster support disabled"),
        (RedisTarget::sentinel([open.url()], "cache"), "asking a sentinel"),
    ] {
        let message = refusal(patient_config(target).require_redis(false)).await;
        assert_says(&message, "127.0.0.1:");
        assert_says(&message, cause);
    }
    assert_eq!(logs.containing(&[SECRET]), [""; 0]);
}

#[tokio::test]
async fn an_absent_or_silent_server_fails_start_up() {
    let nobody = Port::reserve();
    let message = refusal(Config::redis(format!("redis://:{SECRET}@{}", nobody.address()))).await;
    assert_says(&message, &nobody.address());
    assert_says(&message, "refused");
    let frozen = Redis::start();
    frozen.freeze();
    assert_says(&refusal(Config::redis(frozen.url())).await, "no answer within 1s");
}

#[tokio::test]
async fn a_server_that_is_not_redis_fails_start_up() {
    for (answer, cause) in [
        ("HTTP/1.1 400 Bad Request\r\n\r\n".to_owned(), "not in the Redis protocol"),
        ("$999999999999\r\n".to_owned(), "not in the Redis protocol"),
        (format!("-ERR unknown command 'AUTH', with args '{SECRET}'\r\n"), "authentication failed"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://:{SECRET}@{}", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            assert!(socket.read(&mut [0; 256]).unwrap() > 0);
            socket.write_all(answer.as_bytes()).unwrap();
        });
        assert_says(&refusal(patient_config(url).require_redis(false)).await, cause);
        server.join().unwrap();
    }
}

fn noise(random: &mut fastrand::Rng) -> Vec<u8> {
    let length = random.usize(..80);
    std::iter::repeat_with(|| random.u8(..)).take(length).collect()
}

/// The right answer, from at most one load, which is then shared again.
async fn heals(redis: &Redis, damage: &str) {
    let (a, b) = Member::pair(redis.config()).await;
    assert_eq!([a.row("key").await, b.row("key").await], [0, 0], "{damage}");
    assert_eq!(b.origin.loads(), 0, "{damage}");
}

#[tokio::test]
async fn the_wrong_type_under_any_key_heals() {
    let redis = Redis::start();
    heals(&redis, "none").await;
    let keys = redis.keys();
    assert!(keys.len() >= 3, "an entry and its tokens: {keys:?}");
    for key in &keys {
        for damage in [&["SET", "x"][..], &["RPUSH", "x"], &["HSET", "x", "y"], &["SADD", "x"]] {
            redis.run(&["DEL", key]);
            redis.query::<()>((damage[0], key, &damage[1..]));
            heals(&redis, &format!("{damage:?} {key}")).await;
            // Any string serves as a token, and gets its expiry from a later store.
            let member = Member::join(redis.config()).await;
            eventually("the key has an expiry again", async || {
                for _ in 0..10 {
                    member.row(&format!("other {}", fastrand::u64(..))).await;
                }
                redis.query::<i64>(("PTTL", key)) > 0
            })
            .await;
        }
    }
}

#[tokio::test]
async fn garbage_in_any_field_heals() {
    let (redis, mut random) = (Redis::start(), fastrand::Rng::with_seed(1));
    heals(&redis, "none").await;
    let is_hash = |key: &String| redis.query::<String>(("TYPE", key)) == "hash";
    let key = redis.keys().into_iter().find(is_hash).unwrap();
    let fields: HashMap<String, Vec<u8>> = redis.query(("HGETALL", &key));
    let value_field = fields.keys().find(|field| field.starts_with('v')).unwrap();
    let envelope = &fields[value_field];
    let mut damaged: Vec<_> = (0..8).map(|_| noise(&mut random)).collect();
    damaged.extend(
        ["", "nan", "inf", "-1", "1e300", "0x10", "a b 99999999999999999999"].map(Vec::from),
    );
    damaged.extend([envelope[..envelope.len() / 2].to_vec(), vec![0xdd; 4096]]);
    let beside = ["l", "w"].map(|letter| value_field.replacen('v', letter, 1));
    for field in fields.keys().chain(&beside) {
        for bytes in &damaged {
            // Without a value, the next call has to get past the damage to store one.
            redis.run(&["HDEL", &key, value_field]);
            redis.query::<()>(("HSET", &key, field, &bytes[..]));
            heals(&redis, &format!("{field} = {}", bytes.escape_ascii())).await;
        }
    }
}

#[tokio::test]
async fn garbage_on_the_channels_is_ignored() {
    let (redis, mut random) = (Redis::start(), fastrand::Rng::with_seed(2));
    let (a, b) = Member::pair(redis.config()).await;
    b.row("kept").await;
    let channels: Vec<String> = redis.query(&["PUBSUB", "CHANNELS"]);
    assert!(!channels.is_empty());
    for channel in channels {
        for message in (0..100).map(|_| noise(&mut random)).chain([vec![0xff; 3 << 20]]) {
            redis.query::<()>(("PUBLISH", &channel, &message[..]));
        }
    }
    sharing_works(&a, &b).await;
    let local_hits = || b.runtime.stats().function("production.row").unwrap().local_hits;
    eventually("the copy is served from memory", async || {
        let before = local_hits();
        assert_eq!(b.row("kept").await, 0);
        local_hits() > before
    })
    .await;
}
