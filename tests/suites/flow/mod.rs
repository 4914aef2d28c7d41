//! The read-through flow, with each test on every store that it applies to.

/// Makes a test of each `async fn(World)` for each of the stores named.
macro_rules! on {
    ($($store:ident),+: $tests:tt) => {
        $(on!(@store $store $tests);)+
    };
    (@store $store:ident [$($test:ident),+ $(,)?]) => {
        mod $store {
            $(#[test]
            fn $test() {
                crate::flow::support::World::$store(super::$test);
            })+
        }
    };
}

mod ageing;
mod coalescing;
mod combinations;
mod failure;
mod invalidation;
mod leases;
mod limits;
mod local_tier;
mod never_expire;
mod processes;
mod races;
mod stored_format;
pub(crate) mod support;
mod transactions;
#[cfg(target_os = "linux")]
mod wall_clocks;
