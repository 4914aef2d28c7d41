//! Two functions with one `name`. No runtime starts in such a program, so this is one of its own.

use cache_runtime::{Config, Runtime, cached, init};

#[cached(name = "row")]
async fn user(id: u32) -> String {
    format!("user {id}")
}

#[cached(name = "row")]
async fn order(id: u32) -> String {
    format!("order {id}")
}

#[tokio::test]
async fn they_fail_init_and_share_no_value_without_it() {
    for start in [init(Config::default()).await, Runtime::new(Config::default()).await] {
        let error = start.unwrap_err().to_string();
        assert!(["`row`", "::user", "::order"].iter().all(|part| error.contains(part)), "{error}");
    }
    assert_eq!([user(1).await, order(1).await], ["user 1", "order 1"]);
}
