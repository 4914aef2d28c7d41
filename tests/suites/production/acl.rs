//! The ACL that the manual gives is enough, and start-up notices anything missing from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use cache_runtime::{Config, RedisTarget};
use cache_tests::{Redis, patient_config};

use super::{Member, SECRET, assert_says, refusal, row_entry, sharing_works};

const MANUAL: &str = include_str!("../../../docs/redis.md");

/// The rules after the password in the manual's `ACL SETUSER`.
fn documented_rules() -> Vec<&'static str> {
    let (_, rules) = MANUAL.split_once("ACL SETUSER cache on >PASSWORD").unwrap();
    rules.split_once("```").unwrap().0.split_whitespace().collect()
}

fn as_user(redis: &Redis, rules: &[&str]) -> Config {
    let login = ["ACL", "SETUSER", "cache", "reset", "resetchannels", "on", &format!(">{SECRET}")];
    redis.run(&[&login, rules].concat());
    patient_config(RedisTarget::url(redis.url()).username("cache").password(SECRET))
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let redis = Redis::start_with(&["user default off"]);
    let (a, b) = Member::pair(as_user(&redis, &documented_rules())).await;
    sharing_works(&a, &b).await;
    let entry = || row_entry(&a.origin, "key");
    let operations = async {
        entry().set(1).await?;
        entry().expire().await?;
        entry().refresh().await;
        a.runtime.invalidate_tag("rows").await?;
        a.runtime.clear("production.row").await
    };
    a.runtime.scope(operations).await.unwrap();
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn start_up_names_whichever_rule_is_missing() {
    let (redis, rules) = (Redis::start(), documented_rules());
    // The manual says what it costs to withhold INFO.
    for missing in rules.iter().filter(|&&rule| rule != "+info") {
        let others: Vec<_> = rules.iter().copied().filter(|rule| rule != missing).collect();
        let message = refusal(as_user(&redis, &others).require_redis(false)).await.to_lowercase();
        assert_says(&message, "the acl does not allow");
        let culprit = match missing.split_at(1) {
            ("~", _) => "key",
            ("&", _) => "channel",
            (_, command) => command,
        };
        assert_says(&message, culprit);
        assert_eq!(redis.keys(), [""; 0], "the probe left a key without {missing}");
    }
}

#[tokio::test]
async fn without_info_every_reconnection_counts_as_a_new_master() {
    let mut redis = Redis::start_with(&["user default on nopass ~* &* +@all -info"]);
    let (a, b) = Member::pair(redis.config()).await;
    a.remote("old").await;
    redis.run(&["SAVE"]);
    a.invalidate_remote("old").await.unwrap();
    redis.restart();
    sharing_works(&a, &b).await;
    a.owes_nothing().await;
    assert!(!redis.keys().iter().any(|name| name.contains("old")));
}

fn commands_in(path: &Path, found: &mut BTreeSet<String>) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|it| commands_in(&it.unwrap().path(), found));
    }
    let source = fs::read_to_string(path).unwrap();
    for opening in ["redis.call('", "redis.pcall('", "Request::command(\""] {
        let names = source.split(opening).skip(1).filter_map(|rest| rest.split(['\'', '"']).next());
        found.extend(names.map(|name| format!("+{}", name.to_lowercase())));
    }
}

/// Covers the rare paths that no run would reach.
#[test]
fn the_documented_acl_has_every_command_in_the_source() {
    let mut used = BTreeSet::new();
    commands_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../cache-runtime/src"), &mut used);
    assert!(used.contains("+hget") && used.contains("+publish"));
    used.retain(|rule| !documented_rules().contains(&rule.as_str()));
    assert!(used.is_empty(), "add {used:?} to docs/redis.md and to the link's probe.lua");
}
