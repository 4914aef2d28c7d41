//! Compiles and runs the manual's snippets as doctests.

macro_rules! pages {
    ($($page:ident => $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $file, ".md"))]
        mod $page {}
    )*};
}

pages! {
    invalidation => "invalidation",
    moving_from_cached => "moving-from-cached",
    redis => "redis",
    strategies => "strategies",
    testing => "testing",
}
