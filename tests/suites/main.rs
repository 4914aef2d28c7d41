//! The black-box suites. They share one binary, because linking is slow.

#[macro_use]
mod flow;

mod batches;
mod config;
mod costs;
mod data;
mod defaults;
mod global;
mod guards;
mod hot_keys;
mod manual;
mod nested;
mod observability;
mod production;
mod signatures;
mod strain;
