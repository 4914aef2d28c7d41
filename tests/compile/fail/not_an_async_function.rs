use cache_runtime::cached;

#[cached]
fn blocking(id: u32) -> u32 {
    id
}

#[cached]
struct Product;

trait Find {
    #[cached(skip(self))]
    async fn find(&self) -> u32;
}

// The function is still there, so its callers raise no error.
fn _caller() -> u32 {
    blocking(1)
}

fn main() {}
