//! Warming an origin that hangs.

use std::time::Duration;

use cache_runtime::{Config, FunctionConfig, WarmCause, cached, testing, warm};

#[cached(name = "strain.unrefusable", strategy = "logical_expire", entry = unrefusable_entry)]
async fn unrefusable_report(seconds: u64) -> u64 {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    seconds
}

#[tokio::test(start_paused = true)]
async fn a_configured_timeout_fails_the_item_of_a_function_that_cannot_be_refused() {
    let limited = FunctionConfig::default().timeout(Duration::from_secs(2));
    let runtime = testing::runtime_with(Config::default().function("strain.unrefusable", limited));
    let report = runtime.scope(warm([0, 10, 1].map(unrefusable_entry))).await;
    assert_eq!((report.stored, report.failed), (2, 1));
    let failure = &report.failures[0];
    assert!(failure.position == 1 && matches!(failure.cause, WarmCause::Load), "{failure}");
    assert_eq!(runtime.scope(unrefusable_report(10)).await, 10, "a caller is not refused");
}
