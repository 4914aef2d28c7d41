//! Compiles and runs the manual's snippets as doctests.

macro_rules! pages {
    ($($page:ident => $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $file, ".md"))]
        mod $page {}
    )*};
}

pages! {
    absent_keys => "absent-keys",
    batches => "batches",
    configuration => "configuration",
    expansion => "expansion",
    guards => "guards",
    hot_keys => "hot-keys",
    invalidation => "invalidation",
    memory => "memory",
    moving_from_cached => "moving-from-cached",
    nested => "nested",
    observability => "observability",
    options => "options",
    plain_sql => "plain-sql",
    redis => "redis",
    strategies => "strategies",
    testing => "testing",
    warming => "warming",
}
