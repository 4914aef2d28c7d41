//! Answers that must be right with no option set: keys, values, stale values and pins.

mod as_data;
mod by_name;
mod compression;
mod durations;
mod keys;
mod pins;
mod stale;
mod values;
