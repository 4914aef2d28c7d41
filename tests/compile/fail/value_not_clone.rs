use cache_runtime::cached;

#[derive(serde::Serialize, serde::Deserialize)]
struct Product;

#[cached]
async fn product() -> Result<Option<Product>, String> {
    Ok(Some(Product))
}

#[cached(strategy = "logical_expire", entry = featured_entry)]
async fn featured() -> Product {
    Product
}

fn main() {}
