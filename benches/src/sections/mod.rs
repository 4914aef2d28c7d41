//! The sections, in the order of `docs/performance.md`.

mod local;

/// Each has a process to itself, since `init` works once.
pub const ALL: &[(&str, fn())] = &[
    ("local-contenders", local::contenders),
    ("local-keys", local::keys),
    ("local-functions", local::functions),
    ("local-values", local::values),
    ("local-detector", local::detector),
];
