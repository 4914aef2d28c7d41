use cache_runtime::cached;

#[cached]
async fn opaque() -> Option<impl Clone> {
    Some(1)
}

#[cached]
async fn conditional(#[cfg(test)] id: u32) {}

#[cached(key(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16))]
async fn long_key() {}

fn main() {}
