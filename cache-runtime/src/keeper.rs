//! The process's one housekeeping thread.
//!
//! Subscriptions, heartbeats and lease renewals run here, so they go on while the application's
//! tokio runtime is busy, and after it is gone. No code of the user's does: not a cached function's
//! body, and not a value's `Drop`, which may block or panic.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use once_cell::sync::Lazy;
use tokio::runtime::{Builder, Handle};

thread_local!(static IS_KEEPER: Cell<bool> = const { Cell::new(false) });

static KEEPER: Lazy<Handle> = Lazy::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the cache could not create its housekeeping runtime");
    let handle = runtime.handle().clone();
    start_thread("cache-keeper", move || {
        IS_KEEPER.set(true);
        runtime.block_on(std::future::pending::<()>());
    });
    handle
});

static DISCARDED: Lazy<Sender<Box<dyn Send>>> = Lazy::new(|| {
    let (sender, discarded) = channel::<Box<dyn Send>>();
    start_thread("cache-dropper", move || {
        for value in discarded {
            _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
        }
    });
    sender
});

fn start_thread(name: &str, work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(work).expect("the cache could not start a thread");
}

/// Starts the thread on first use.
pub(crate) fn handle() -> &'static Handle {
    &KEEPER
}

pub(crate) fn is_this_thread() -> bool {
    IS_KEEPER.get()
}

/// Drops something of the user's: here, unless this is the housekeeping thread.
pub(crate) fn discard(value: impl Send + 'static) {
    if is_this_thread() {
        _ = DISCARDED.send(Box::new(value));
    }
}

/// Runs work that is long or drops values: here, unless this is the housekeeping thread.
pub(crate) async fn run_aside(work: impl FnOnce() + Send + 'static) {
    if is_this_thread() {
        _ = tokio::task::spawn_blocking(work).await;
    } else {
        _ = catch_unwind(AssertUnwindSafe(work));
    }
}
