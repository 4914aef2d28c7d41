//! The black-box suites. They share one binary, because linking is slow.

mod flow;
mod production;
mod signatures;
