//! The cache under strain: stalls, slow links, floods of invalidations and awkward hosts.

mod back_off;
mod bursts;
#[cfg(target_os = "linux")]
mod coarse_clock;
mod congestion;
mod destructors;
mod gaps;
mod loads_in_flight;
mod many_keys;
mod queue_limit;
mod replicas;
mod shutdown;
mod start_up;
pub(crate) mod support;
mod unshared;
mod warming;
