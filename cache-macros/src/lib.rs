//! The `#[cached]` attribute. Depend on `cache-runtime`, which re-exports it.
