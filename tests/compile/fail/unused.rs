#![deny(unused)]

use cache_runtime::cached;

#[cached]
async fn never_called() {}

#[cached(entry = never_used_entry)]
async fn never_used() {}

#[cached(skip(db))]
pub async fn ignored_argument(db: &str) {}

fn main() {
    drop(ignored_argument(""));
}
