//! The commands that change the cache.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cache_tests::{Cachectl, Redis, assert_says, eventually};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{Member, Origin, front, settings, start};

#[tokio::test]
async fn each_way_to_invalidate_reaches_a_copy() {
    let (_redis, member, cachectl) = start().await;
    for command in [
        &["invalidate", "price", r#"[2, "other"]"#, r#"[1, "hat"]"#][..],
        &["invalidate", "price", r#"1:"hat""#],
        &["invalidate-tag", r#"["shop", 1]"#],
        &["invalidate-tag", r#""shop":1"#],
        &["invalidate-tag", "shop:1"],
        &["invalidate", "price", "1:hat"],
        &["invalidate-tag", "prices"],
        &["clear", "price"],
    ] {
        member.sees_change_after("hat", cachectl.run(command)).await;
    }
    let own = async || member.runtime.scope(settings(&member.origin)).await;
    let (old, new) = (own().await, member.write());
    assert_eq!(own().await, old);
    assert_eq!(
        cachectl.json(&["invalidate", "settings"]).await,
        json!({ "sent": 1, "undelivered": 0, "bad_lines": 0 })
    );
    eventually("a function without a key is reached", async || own().await == new).await;
}

#[tokio::test]
async fn an_invalidated_key_joins_the_filter() {
    let (_redis, member, cachectl) = start().await;
    member.runtime.build_filter("product", ["old"]).await.unwrap();
    assert!(member.product("new").await.is_none());
    cachectl.run(&["invalidate", "product", "new"]).await;
    assert!(member.product("new").await.is_some());
}

#[tokio::test]
async fn it_repeats_as_the_fleet_does() {
    let redis = Redis::start();
    let _member =
        Member::join(redis.config().invalidate_again_after(Duration::from_millis(300))).await;
    let mut monitor = redis.monitor();
    Cachectl::at(&redis.url()).run(&["clear", "price"]).await;
    assert_eq!(monitor.lines().iter().filter(|line| line.contains("cache:c/price")).count(), 2);
}

#[tokio::test]
async fn bad_lines_are_named_and_the_rest_go_on() {
    let (_redis, member, cachectl) = start().await;
    let long = format!("[1, \"{}\"]\n", "x".repeat(2 << 20));
    let lines: [&[u8]; 9] = [
        b"\xef\xbb\xbf[2, \"first\"]\r\n",
        b"[1, \"hat\"\n",
        b"\n",
        b"[\"hat\", 1]\n",
        b"[1, \"\xff\"]\n",
        long.as_bytes(),
        b"{\"function\": \"prise\", \"key\": [1]}\n",
        b"{\"tag\": []}\n",
        b"[1, \"hat\"]",
    ];
    let feed = async {
        let printed =
            cachectl.feed(&["invalidate", "price", "--stdin", "--json"], &lines.concat()).await;
        assert_eq!(
            (printed.code, printed.out.trim()),
            (1, r#"{"sent":2,"undelivered":0,"bad_lines":6}"#)
        );
        let causes = [
            "2: it is neither JSON",
            "4: part 1",
            "5: it is not UTF-8",
            "6: it is longer",
            "7: no cached function",
            "8: a tag",
        ];
        assert_eq!(printed.errors.lines().count(), causes.len());
        printed
            .errors
            .lines()
            .zip(causes)
            .for_each(|(line, cause)| assert_says(line, &format!("line {cause}")));
    };
    member.sees_change_after("hat", feed).await;
}

#[tokio::test]
async fn damaged_lines_never_stop_it() {
    let ((_redis, member, cachectl), mut random) = (start().await, fastrand::Rng::with_seed(1));
    let good: [&[u8]; 4] = [
        br#"[1, "hat"]"#,
        br#"{"function": "search", "key": [{"text": "a"}]}"#,
        br#"{"tag": [[1], null]}"#,
        br#"(.a=?@B/[1.5]):b"%FF""#,
    ];
    let mut input = Vec::new();
    for line in good.iter().cycle().take(2_000) {
        let mut line = line.to_vec();
        let at = random.usize(..line.len());
        line.splice(
            at..=at,
            (0..random.usize(..3)).map(|_| *random.choice(b"[]{}()\"%#?@/.:,=1b\xc3").unwrap()),
        );
        input.extend(line.into_iter().chain([b'\n']));
    }
    input.extend(b"[".repeat(100_000).into_iter().chain(*b"\n{\"clear\": \"price\"}"));
    let feed = async {
        assert_says(
            &cachectl.feed(&["invalidate", "price", "--stdin"], &input).await.errors,
            "line 2001:",
        );
    };
    member.sees_change_after("other", feed).await;
}

#[tokio::test]
async fn a_line_is_sent_while_the_pipe_stays_open() {
    let (_redis, member, cachectl) = start().await;
    let mut child = cachectl.command(&["invalidate", "--stdin"]).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    for line in [
        json!({ "function": "price", "key": [1, "hat"] }),
        json!({ "tag": ["shop", 1] }),
        json!({ "clear": "price" }),
    ] {
        let write = async { pipe.write_all(format!("{line}\n").as_bytes()).await.unwrap() };
        member.sees_change_after("hat", write).await;
    }
    drop(pipe);
    assert!(child.wait().await.unwrap().success());
}

async fn is_disabled(member: &Member, function: &str, expected: bool) {
    let is_so = async || member.runtime.stats().function(function).unwrap().disabled == expected;
    eventually("the process has obeyed", is_so).await;
}

#[tokio::test]
async fn a_disabled_function_runs_its_body_in_every_process_and_keeps_nothing() {
    let (redis, member, cachectl) = start().await;
    member.product("hat").await;
    assert_says(&cachectl.run(&["disable", "price"]).await, "off until `enable`");
    is_disabled(&member, "price", true).await;
    let late = Member::join(redis.config()).await;
    for process in [&late, &member, &late, &member] {
        let new = process.write();
        assert_eq!(process.price("hat").await, new);
    }
    assert_eq!(member.product("hat").await.unwrap().cents, 2, "what was made from it is gone too");
    assert_says(&cachectl.run(&["functions"]).await, "disabled");

    cachectl.run(&["enable", "price"]).await;
    is_disabled(&member, "price", false).await;
    let (new, loads) = (member.write(), member.origin.loads.load(SeqCst));
    assert_eq!([member.price("hat").await, member.price("hat").await], [new; 2]);
    assert_eq!(member.origin.loads.load(SeqCst), loads + 1);
}

#[tokio::test]
async fn a_process_puts_back_a_switch_that_redis_has_lost() {
    let (mut redis, member, cachectl) = start().await;
    cachectl.run(&["disable", "price"]).await;
    is_disabled(&member, "price", true).await;
    redis.restart();
    eventually("the switch is back", async || redis.query::<bool>(("EXISTS", "cache:s/"))).await;
    let late = Member::join(redis.config()).await;
    assert!(
        [&member, &late].iter().all(|it| it.runtime.stats().function("price").unwrap().disabled)
    );
    cachectl.run(&["enable", "price"]).await;
    is_disabled(&member, "price", false).await;
    assert!(!cachectl.run(&["functions"]).await.contains("disabled"));
}

#[tokio::test]
async fn a_signal_ends_a_pipe_with_a_report() {
    let (_redis, member, cachectl) = start().await;
    let mut child = cachectl.command(&["invalidate", "--stdin"]).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let write = async { pipe.write_all(b"{\"clear\": \"price\"}\n").await.unwrap() };
    member.sees_change_after("hat", write).await;
    let kill = format!("kill {}", child.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    let output = child.wait_with_output().await.unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(1), &b"Delivered 1 invalidation.\n"[..])
    );
}

#[tokio::test]
async fn a_switch_ends_by_itself_and_unpins() {
    let (_redis, member, cachectl) = start().await;
    let origin: &Origin = Box::leak(Box::default());
    let pinned = || member.runtime.stats().function("front").unwrap().pinned;
    member.runtime.scope(front(origin)).await;
    assert_eq!(pinned(), 1);
    cachectl.run(&["disable", "front", "--for", "1h"]).await;
    eventually("the key is unpinned", async || pinned() == 0).await;
    assert_says(&cachectl.run(&["functions"]).await, "disabled for 59m");

    cachectl.run(&["disable", "front", "--for", "200ms"]).await;
    is_disabled(&member, "front", false).await;
    origin.number.store(7, SeqCst);
    assert_eq!(member.runtime.scope(front(origin)).await, 7);
}

#[tokio::test]
async fn a_process_that_was_cut_off_obeys_when_it_is_back() {
    let redis = Redis::start();
    let proxy = cache_tests::Proxy::start(&redis);
    let (member, _other) = (Member::join(proxy.config()).await, Member::join(redis.config()).await);
    proxy.partition(cache_tests::Traffic::Subscriptions);
    Cachectl::at(&redis.url()).run(&["disable", "price"]).await;
    proxy.heal();
    is_disabled(&member, "price", true).await;
}
