use cache_runtime::cached;

#[derive(Clone, Debug)]
struct Product;

#[cached]
async fn product() -> Result<Option<Product>, String> {
    Ok(Some(Product))
}

fn main() {}
