//! Runs the examples as a user does, and reads what they print.

use std::process::{Command, Output};
use std::time::Instant;

use cache_tests::{Port, Redis};

const QUICKSTART: &str = env!("CARGO_BIN_EXE_quickstart");
const STAMPEDE: &str = env!("CARGO_BIN_EXE_stampede");
const FROM_COLD: &str = "querying\nSome(100) Some(100)\nquerying\nSome(80)\n";

fn run(example: &str, redis_url: Option<&str>) -> Output {
    let mut command = Command::new(example);
    command.env_remove("REDIS_URL").envs(redis_url.map(|url| ("REDIS_URL", url)));
    command.output().unwrap()
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn quickstart_needs_no_redis() {
    assert_eq!(printed(run(QUICKSTART, None)), FROM_COLD);
}

#[test]
fn quickstart_shares_its_value_with_the_next_process() {
    let redis = Redis::start();
    assert_eq!(printed(run(QUICKSTART, Some(&redis.url()))), FROM_COLD);
    let from_redis = "Some(80) Some(80)\nquerying\nSome(80)\n";
    assert_eq!(printed(run(QUICKSTART, Some(&redis.url()))), from_redis);
}

#[test]
fn stampede_names_a_dead_redis_and_not_its_password() {
    let port = Port::reserve();
    let output = run(STAMPEDE, Some(&format!("redis://:hunter2@{}", port.address())));
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(error.contains(&format!("cannot use Redis at {}", port.address())), "{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn stampede_reaches_the_database_only_without_protection() {
    let redis = Redis::start();
    let began = Instant::now();
    let output = printed(run(STAMPEDE, Some(&redis.url())));
    let seconds = began.elapsed().as_secs();
    let (_, table) = output.split_once("stale answers").expect("a table");
    let queries = |cache: &str| -> u64 {
        let row = table.lines().find_map(|line| line.strip_prefix(cache)).expect("a row");
        row.split_whitespace().next().unwrap().parse().unwrap()
    };

    // The key expires once a second, so the bounds hold however slowly the machine ran.
    let protected = ["mutex", "logical_expire", "+ hot-key refresh", "never_expire"].map(queries);
    assert!(!protected.contains(&0), "{output}");
    assert!(protected.iter().sum::<u64>() <= seconds, "{output}");
    assert!(queries("unprotected") > seconds, "{output}");
    assert_eq!(queries("without gather"), 10_000, "{output}");
    assert!(queries("with gather") < 1_000, "{output}");
    assert!(redis.keys().iter().any(|key| key.starts_with("stampede-demo:")));
}

#[test]
fn the_readme_shows_the_quickstart() {
    let (_, snippet) = include_str!("../quickstart.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(&format!("```rust,ignore\n{snippet}```\n")));
}
