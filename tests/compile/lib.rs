//! What the compiler says about `#[cached]`: one error for each mistake, and otherwise nothing.

extern crate cache_runtime as renamed;

pub mod quiet;

/// `TRYBUILD=overwrite cargo test -p cache-compile-tests` writes the snapshots anew.
#[test]
fn each_mistake_gets_its_error() {
    trybuild::TestCases::new().compile_fail("fail/*.rs");
}
