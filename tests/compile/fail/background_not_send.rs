use cache_runtime::cached;

#[cached(strategy = "logical_expire")]
async fn error() -> Result<u32, Box<dyn std::error::Error>> {
    Ok(1)
}

fn main() {}
