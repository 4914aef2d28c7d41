//! The black-box suites. They share one binary, because linking is slow.

mod config;
mod flow;
mod guards;
mod hot_keys;
mod observability;
mod production;
mod signatures;
