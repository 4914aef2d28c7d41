//! The sections, in the order of `docs/performance.md`.

mod batches;
mod build;
mod bulk;
mod fleet;
pub mod flood;
pub mod footprint;
mod local;
mod mix;
mod nested;
mod outage;
mod pages;
mod paths;
pub mod spread;
mod stampede;

/// Each has a process to itself, since `init` works once. No name begins with another.
pub const ALL: &[(&str, fn())] = &[
    ("stampede-expiring", stampede::expiring),
    ("stampede-cold", stampede::cold),
    ("local-contenders", local::contenders),
    ("local-keys", local::keys),
    ("local-functions", local::functions),
    ("local-values", local::values),
    ("local-detector", local::detector),
    ("tier-scale", footprint::scale),
    ("tier-ratio", footprint::hit_ratios),
    ("tier-memory", footprint::memory),
    ("redis-hits", paths::hits),
    ("redis-large", paths::large_hits),
    ("redis-writes", paths::writes),
    ("redis-memory", paths::memory),
    ("redis-distant", paths::distant),
    ("redis-cluster", paths::cluster),
    ("mix", mix::run),
    ("invalidation", spread::run),
    ("nested", nested::run),
    ("batches", batches::run),
    ("pages", pages::run),
    ("bulk-drop", bulk::dropping),
    ("bulk-warm", bulk::warming),
    ("bulk-filter", bulk::filter),
    ("flood", flood::run),
    ("outage", outage::run),
    ("fleet", fleet::run),
    ("build", build::run),
];
