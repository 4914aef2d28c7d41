//! Absent keys, warming, and the values that can be shared.

mod filter;
mod filter_faults;
mod jobs;
mod support;
mod values;
mod warming;
