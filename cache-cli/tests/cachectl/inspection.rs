//! The commands that only look.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_runtime::{HotspotConfig, cached};
use cache_tests::{Cachectl, Redis, assert_says, eventually, finishes};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Member, Search, is_published, search, start, token};

#[tokio::test]
async fn functions_has_options_keys_and_running_processes() {
    let (redis, member, cachectl) = start().await;
    let other = Member::join(redis.config()).await;
    member.price("hat").await;
    is_published(&cachectl, "price").await;
    let price = async || {
        let all = cachectl.json(&["functions"]).await;
        all["functions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "price")
            .unwrap()
            .clone()
    };
    let row = price().await;
    assert_eq!((&row["strategy"], &row["ttl"]), (&json!("mutex"), &json!(3600.0)));
    assert_eq!(
        row["key"],
        json!([{ "name": "shop", "type": "u32" }, { "name": "item", "type": "&str" }])
    );
    assert_eq!(
        (row["processes"].as_array().unwrap().len(), &row["processes"][0]["pid"]),
        (2, &json!(std::process::id()))
    );
    assert_says(&cachectl.run(&["functions"]).await, "(shop: u32, item: &str)");

    member.runtime.shutdown().await;
    other.runtime.shutdown().await;
    eventually("no process runs it", async || price().await["processes"] == json!([])).await;
}

#[tokio::test]
async fn the_catalog_comes_back_after_a_flush() {
    let (redis, _member, cachectl) = start().await;
    redis.run(&["FLUSHALL"]);
    eventually("the process has checked in", async || {
        cachectl.feed(&["keys", "price"], &[]).await.code == 0
    })
    .await;
}

#[tokio::test]
async fn show_says_what_a_value_is_and_why_it_is_there() {
    let (_redis, member, cachectl) = start().await;
    member.product("red hat").await;
    assert_eq!(cachectl.run(&["keys", "product"]).await, "\"red%20hat\"\n");
    assert_eq!(cachectl.json(&["keys", "price"]).await, json!(["1:\"red%20hat\""]));
    let show = async |name, key| cachectl.json(&["show", name, key]).await["values"][0].clone();
    for key in [r#"["red hat"]"#, r#""red%20hat""#, "red hat", "red%20hat"] {
        assert_eq!(
            show("product", key).await["value"],
            json!({ "name": "red hat", "cents": 0 }),
            "{key}"
        );
    }
    let shown = show("product", "red hat").await;
    assert_eq!(
        (&shown["state"], &shown["loaded_by"]["pid"]),
        (&json!("fresh"), &json!(std::process::id()))
    );
    assert!(
        (3000.0..=3600.0).contains(&shown["time_left"].as_f64().unwrap())
            && shown["age"].as_f64().unwrap() < 600.0
    );
    assert_eq!(shown["dependencies"], json!([{ "function": "price", "key": "1:\"red%20hat\"" }]));
    let text = cachectl.run(&["show", "product", "red hat"]).await;
    for expected in ["\"cents\":0", "\"shop\":1", "depends on  price 1:", "\"name\": \"red hat\""] {
        assert_says(&text, expected);
    }

    assert_eq!(show("price", r#"[1, "red hat"]"#).await["tags"].as_array().unwrap().len(), 2);
    member.runtime.invalidate_tag("prices").await.unwrap();
    assert_eq!(show("price", r#"[1, "red hat"]"#).await["state"], "cleared");
    assert_eq!(show("product", "red hat").await["state"], "dependency_invalidated");
    assert_says(&cachectl.failure(&["show", "product", "absent"]).await, "no value");
}

#[tokio::test]
async fn a_struct_is_a_json_object_and_a_long_key_has_its_digest() {
    let (_redis, member, cachectl) = start().await;
    member.runtime.scope(search(&member.origin, &Search { text: "hat", page: Some(2) })).await;
    is_published(&cachectl, "search").await;
    for key in [r#"[{"page": 2, "text": "hat"}]"#, r#"(.text="hat",.page=?2)"#] {
        assert_eq!(cachectl.json(&["show", "search", key]).await["values"][0]["state"], "fresh");
    }
    let long = "é".repeat(500);
    member.price(&long).await;
    for key in [cachectl.run(&["keys", "price"]).await.trim(), &json!([1, long]).to_string()] {
        assert_eq!(cachectl.json(&["show", "price", key]).await["values"][0]["value"], 0);
    }
}

#[tokio::test]
async fn a_secret_value_needs_reveal() {
    let (_redis, member, cachectl) = start().await;
    member.runtime.scope(token("ada")).await;
    let digest = cachectl.run(&["keys", "token"]).await;
    for key in ["ada", digest.trim()] {
        let hidden = cachectl.run(&["show", "token", key]).await
            + &cachectl.json(&["show", "token", key]).await.to_string();
        assert!(hidden.contains("--reveal") && !hidden.contains("ada"), "{hidden}");
        assert_says(&cachectl.run(&["show", "token", key, "--reveal"]).await, "the token of ada");
    }
}

#[tokio::test]
async fn any_value_shows_and_no_stored_text_is_a_control_code() {
    type Odd = (BTreeMap<(u8, u8), f64>, String, Vec<String>);
    #[cached(name = "odd\u{1b}[2J")]
    async fn odd(text: &str) -> Odd {
        ([((1, 2), f64::INFINITY)].into(), text.into(), vec!["compressed".into(); 1000])
    }
    let (redis, member, cachectl) = start().await;
    let (name, text) = ("odd\u{1b}[2J", "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\u{7f}");
    member.runtime.scope(odd(text)).await;
    redis.run(&["SET", "cache:e/odd%1B[2J/\u{1b}[2J", "garbage"]);
    let key = json!([text]).to_string();
    for command in [
        &["functions"][..],
        &["keys", name],
        &["show", name, &key],
        &["memory"],
        &["keys", "odd\u{1b}"],
    ] {
        for format in [&[][..], &["--json"]] {
            let printed = cachectl.with(format).feed(command, &[]).await;
            let all = printed.out + &printed.errors;
            assert!(
                all.contains("\\u001b")
                    && all.chars().all(|it| it == '\n' || (' '..='~').contains(&it)),
                "{all:?}"
            );
        }
    }
    let shown = &cachectl.json(&["show", name, &key]).await["values"][0];
    assert_eq!(
        (&shown["value"][0], &shown["value"][1]),
        (&json!({ "[1, 2]": "inf" }), &json!(text))
    );
    assert_eq!(
        (&shown["compressed"], &shown["value"][2][999]),
        (&json!(true), &json!("compressed"))
    );
}

#[tokio::test]
async fn damage_in_redis_is_shown_as_such() {
    let ((redis, member, cachectl), mut random) = (start().await, fastrand::Rng::with_seed(1));
    member.price("hat").await;
    let hash = "cache:e/price/1:\"hat\"";
    let field = redis.query::<Vec<String>>(("HKEYS", hash)).pop().unwrap();
    let records: Vec<Vec<u8>> = redis.query(("ZRANGE", "cache:i/", 0, -1));
    let mut damaged = |mut bytes: Vec<u8>| {
        let at = random.usize(..bytes.len() - 8);
        bytes[at] ^= random.u8(1..);
        bytes
    };
    redis.query::<()>(("HSET", hash, &field, &damaged(redis.query(("HGET", hash, &field)))[..]));
    for record in records.iter().cycle().take(300) {
        redis.query::<()>(("ZADD", "cache:i/", 1, &damaged(record.clone())[..]));
    }
    assert_says(&cachectl.run(&["show", "price", "1:\"hat\""]).await, "damaged");
    assert_says(&cachectl.run(&["functions"]).await, "price");
    assert_says(&cachectl.run(&["doctor"]).await, "cannot be read");
}

#[tokio::test]
async fn looking_changes_nothing_and_needs_only_the_documented_acl() {
    let (redis, member, _) = start().await;
    member.product("hat").await;
    let manual = include_str!("../../../docs/cachectl.md")
        .split_once("ACL SETUSER viewer on >PASSWORD")
        .unwrap()
        .1;
    let rules: Vec<_> = manual.split_once("```").unwrap().0.split_whitespace().collect();
    redis.run(&[&["ACL", "SETUSER", "viewer", "on", ">secret"], &rules[..]].concat());
    let viewer = Cachectl::at(&format!("redis://viewer:secret@{}", redis.address()));
    for command in
        [&["functions"][..], &["keys", "price"], &["show", "product", "hat"], &["memory"], &["hot"]]
    {
        let printed = viewer.feed(command, &[]).await;
        assert_eq!((printed.code, &*printed.errors), (0, ""), "{command:?}");
    }
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    assert_says(&viewer.failure(&["clear", "price"]).await, "the ACL does not allow");
    assert_says(&viewer.failure(&["doctor"]).await, "remedy: grant");
}

#[tokio::test]
async fn a_million_keys_are_walked_in_small_steps_and_little_memory() {
    let (redis, member, cachectl) = start().await;
    member.product("hat").await;
    let fill = "for id = ARGV[1], ARGV[1] + 99999 do redis.call('HSET', 'cache:e/search/' .. id, 'v', 'x') end";
    for first in (0..1_000_000).step_by(100_000) {
        redis.query::<()>(("EVAL", fill, 0, first));
    }
    let within_32_mib = async |arguments: &str| {
        let script = format!(r#"ulimit -d 32768 && exec "$0" --redis {} {arguments}"#, redis.url());
        let output = tokio::process::Command::new("sh")
            .arg("-c")
            .arg(script)
            .arg(Cachectl::program())
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(within_32_mib("keys search").await.lines().count(), 1_000_000);
    let counts = redis.command_counts();
    assert!(counts["scan"] > 3_000 && !counts.contains_key("keys"), "{counts:?}");

    let memory: Value = serde_json::from_str(&within_32_mib("memory --json").await).unwrap();
    let (largest, each) =
        (&memory["functions"][0], redis.query::<u64>(("MEMORY", "USAGE", "cache:e/search/500000")));
    assert_eq!((&largest["name"], &memory["estimated"]), (&json!("search"), &json!(true)));
    assert!(
        (950_000 * each..1_050_000 * each).contains(&largest["bytes"].as_u64().unwrap()),
        "{largest}"
    );
    assert_eq!(
        cachectl.json(&["keys", "search", "--limit", "3"]).await.as_array().unwrap().len(),
        3
    );
    assert_eq!(cachectl.run(&["keys", "price", "--containing", "[h]at"]).await, "");
}

#[tokio::test]
async fn hot_lists_the_most_called_keys() {
    let redis = Redis::start();
    let hotspot = HotspotConfig::default().interval(Duration::from_millis(500)).threshold(100);
    let (member, cachectl) =
        (Member::join(redis.config().hotspot(hotspot)).await, Cachectl::at(&redis.url()));
    eventually("the key is hot", async || {
        for _ in 0..2_000 {
            member.price("hat").await;
        }
        let top = &cachectl.json(&["hot"]).await[0];
        top["function"] == "price" && top["key"] == "1:\"hat\"" && top["hot"] == true
    })
    .await;
}

#[tokio::test]
async fn watch_prints_each_invalidation_with_its_sender() {
    let (_redis, member, cachectl) = start().await;
    let mut child = cachectl.command(&["watch", "price", "--json"]).spawn().unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    assert_says(&finishes("the start", notes.next_line()).await.unwrap().unwrap(), "Watching");
    member.runtime.clear("search").await.unwrap();
    member.runtime.invalidate("price", (1, "hat")).await.unwrap();
    member.runtime.invalidate_tag(("shop", 1)).await.unwrap();
    cachectl.run(&["clear", "price"]).await;

    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (kind, key, is_ours) in [
        ("invalidate", json!("1:\"hat\""), true),
        ("tag", json!("\"shop\":1"), true),
        ("clear", json!(null), false),
    ] {
        let event: Value =
            serde_json::from_str(&finishes("a line", lines.next_line()).await.unwrap().unwrap())
                .unwrap();
        assert_eq!((&event["kind"], &event["key"]), (&json!(kind), &key));
        assert_eq!(event["sender"]["program"] != "cachectl", is_ours, "{event}");
    }
}

#[tokio::test]
async fn doctor_names_each_remedy() {
    let (redis, _member, cachectl) = start().await;
    assert_says(&cachectl.run(&["doctor"]).await, "remedy: set `maxmemory`");
    redis.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    assert_says(&cachectl.run(&["doctor"]).await, "set `maxmemory-policy` to allkeys-lru");
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let findings = cachectl.json(&["doctor"]).await;
    // A loaded machine may be slow.
    let others: Vec<_> =
        findings.as_array().unwrap().iter().filter(|it| it["check"] != "latency").collect();
    assert!(others.len() == 4 && others.iter().all(|it| it["status"] == "ok"), "{findings}");
    redis.run(&["ACL", "SETUSER", "default", "-hdel", "-scan"]);
    let found = cachectl.failure(&["doctor"]).await;
    assert_says(&found, "does not allow HDEL");
    assert_says(&found, "grant +scan");
}
