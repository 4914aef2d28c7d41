//! What annotated functions add to a build, from `examples/hundred.rs`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};
use std::{env, fs};

use cache_tests::Redis;

use crate::table::{Table, blank, figure, whole};

struct Built {
    seconds: f64,
    kilobytes: f64,
    /// What the program printed.
    figures: Vec<f64>,
}

pub fn run() {
    let redis = Redis::start();
    let table = Table::begin(
        "A release build of 100 functions over 10 value types, once the dependencies are compiled.",
        &[
            "",
            "build, s",
            "stripped binary, KB",
            "with one function, KB",
            "future, bytes",
            "ns a hit over 10 functions",
            "over 100",
        ],
    );
    let caches = [
        ("**ours**", Some("ours")),
        ("`cached`, Redis", Some("cached_redis")),
        ("`cached`, sharded", Some("cached")),
        ("no cache", None),
    ];
    for (label, cache) in caches {
        let choice: Vec<String> = cache.iter().map(|name| format!("cache={name:?}")).collect();
        let one = build(&[&choice[..], &["only_one".into()]].concat(), &redis);
        let Built { seconds, kilobytes, figures } = build(&choice, &redis);
        let is_local = matches!(cache, Some("ours" | "cached"));
        let hits = figures[1..].iter().map(|&nanos| if is_local { figure(nanos) } else { blank() });
        let cells = [figure(seconds), whole(kilobytes), whole(one.kilobytes), whole(figures[0])];
        table.row(label, cells.into_iter().chain(hits));
    }
}

fn build(settings: &[String], redis: &Redis) -> Built {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["rustc", "--quiet", "--release", "--example", "hundred", "--", "-Cstrip=symbols"]);
    cargo.args(settings.iter().flat_map(|setting| ["--cfg", setting]));
    cargo.env("BUILD_NUMBER", format!("{:?}", SystemTime::now()));
    // Build scripts watch these, which `cargo run` sets, and would be run again.
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        cargo.env_remove(name);
    }
    cargo.env_remove("CARGO_MANIFEST_DIR");
    let began = Instant::now();
    assert!(cargo.status().expect("cargo starts").success(), "the example compiles");
    let seconds = began.elapsed().as_secs_f64();

    let mut program = Command::new(example());
    program.env("REDIS_URL", redis.url()).env("CACHED_REDIS_CONNECTION_STRING", redis.url());
    let output = program.stderr(Stdio::inherit()).output().expect("the example starts");
    let printed = String::from_utf8_lossy(&output.stdout);
    Built {
        seconds,
        kilobytes: fs::metadata(example()).expect("a binary").len() as f64 / 1e3,
        figures: printed.split_whitespace().map(|it| it.parse().expect("a number")).collect(),
    }
}

fn example() -> PathBuf {
    env::current_exe().expect("this program").with_file_name("examples").join("hundred")
}
