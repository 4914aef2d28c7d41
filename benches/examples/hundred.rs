//! A program of 100 functions over 10 value types, which the `build` section compiles with each
//! cache in turn (`--cfg 'cache="..."'`), and with `--cfg only_one` for the cost of the first.
//!
//! It prints the size of a function's future, and then the nanoseconds for a hit when 10 functions
//! take turns and when all do.

use std::hint::black_box;
use std::time::{Duration, Instant};

use seq_macro::seq;

/// Changing this variable makes cargo compile the program again.
const _: Option<&str> = option_env!("BUILD_NUMBER");

type Failure = Box<dyn std::error::Error + Send + Sync>;

macro_rules! function {
    ($name:ident) => {
        #[cfg_attr(cache = "ours", cache_runtime::cached(ttl = 600))]
        #[cfg_attr(cache = "cached", cached::macros::concurrent_cached(ttl_secs = 600))]
        #[cfg_attr(
            cache = "cached_redis",
            cached::macros::concurrent_cached(redis = true, ttl_secs = 600, map_error = |e| Failure::from(e))
        )]
        pub async fn $name(id: u64) -> Result<Row, Failure> {
            tokio::task::yield_now().await;
            Ok(Row { id, ..Row::default() })
        }
    };
}

macro_rules! table {
    ($name:ident, $functions:literal) => {
        mod $name {
            use super::{Failure, black_box, seq};

            #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
            pub struct Row {
                id: u64,
                name: String,
                labels: Vec<String>,
            }

            seq!(N in 0..$functions {
                #(function!(load~N);)*

                /// Returns how many functions it called.
                pub async fn call_each() -> u32 {
                    #(black_box(load~N(black_box(1)).await).expect("a row");)*
                    $functions
                }
            });
        }
    };
}

#[cfg(only_one)]
table!(table0, 1);
#[cfg(not(only_one))]
seq!(N in 0..10 { table!(table~N, 10); });

async fn call_all() -> u32 {
    let calls = table0::call_each().await;
    #[cfg(not(only_one))]
    let calls = seq!(N in 1..10 { calls #(+ Box::pin(table~N::call_each()).await)* });
    calls
}

async fn nanos_a_call(pass: impl AsyncFn() -> u32) -> f64 {
    pass().await;
    let (began, mut calls) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_millis(100) {
        for _ in 0..10 {
            calls += pass().await;
        }
    }
    began.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

#[tokio::main]
async fn main() {
    #[cfg(cache = "ours")]
    {
        let url = std::env::var("REDIS_URL").expect("a server of the benchmark's own");
        cache_runtime::init(cache_runtime::Config::redis(url)).await.expect("Redis is up");
    }
    let future = size_of_val(&table0::load0(1));
    let (few, all) = (nanos_a_call(table0::call_each).await, nanos_a_call(call_all).await);
    println!("{future} {few} {all}");
}
