//! The shapes of function that `#[cached]` accepts. Those it rejects are in `compile_fail`.

mod arguments;
mod attributes;
mod bodies;
mod entries;
mod generics;
mod identity;
mod methods;
mod options;
mod outputs;
mod spellings;
mod values;

use std::cell::Cell;
use std::fmt;

use cache_runtime::{EnterGuard, testing};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

/// Repeats a module's functions and tests under each strategy. The `$strategy` that they name
/// comes from here, so this also puts them all inside `macro_rules!`.
macro_rules! under_each_strategy {
    ($suite:ident) => {
        mod mutex {
            use super::*;
            $suite!("mutex");
        }
        mod logical_expire {
            use super::*;
            $suite!("logical_expire");
        }
        mod never_expire {
            use super::*;
            $suite!("never_expire");
        }
    };
}
use under_each_strategy;

thread_local! {
    // Each test has a thread, on which its single-threaded tokio runtime runs every body.
    static LOADS: Cell<u32> = const { Cell::new(0) };
}

/// Gives the test a cache runtime of its own.
fn isolate() -> EnterGuard {
    LOADS.set(0);
    testing::runtime().enter()
}

/// Counts a load, and waits as a query would. Returns the load's number.
async fn load() -> u32 {
    LOADS.set(loads() + 1);
    let number = loads();
    tokio::task::yield_now().await;
    number
}

fn loads() -> u32 {
    LOADS.get()
}

#[derive(Clone, Debug)]
struct Pool(u32);

#[derive(Debug)]
struct Conn {
    queries: u32,
}

enum Handle<'a> {
    Pool(&'a Pool),
    Conn(&'a mut Conn),
}

/// An executor that one query consumes.
trait Run<'c>: Send + Sized {
    fn run(self) -> BoxFuture<'c, &'static str>;
}

impl<'c> Run<'c> for &'c Pool {
    fn run(self) -> BoxFuture<'c, &'static str> {
        load().map(|_| "pool").boxed()
    }
}

impl<'c> Run<'c> for &'c mut Conn {
    fn run(self) -> BoxFuture<'c, &'static str> {
        self.queries += 1;
        load().map(|_| "conn").boxed()
    }
}

/// Not `Clone`, and made from any error, as `anyhow`'s is.
#[derive(Debug, PartialEq)]
struct Fault(String);

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

type Outcome<T, E = Fault> = Result<T, E>;
