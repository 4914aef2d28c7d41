//! The process's one housekeeping thread.
//!
//! Subscriptions, heartbeats and lease renewals run here, so they go on while the application's
//! tokio runtime is busy, and after it is gone. A cached function's body never runs here.

use once_cell::sync::Lazy;
use tokio::runtime::{Builder, Handle};

static KEEPER: Lazy<Handle> = Lazy::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the cache could not create its housekeeping runtime");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("cache-keeper".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the cache could not start its housekeeping thread");
    handle
});

/// Starts the thread on first use.
pub(crate) fn handle() -> &'static Handle {
    &KEEPER
}
