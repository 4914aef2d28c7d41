use cache_runtime::cached;

#[cached(timeout = 1)]
async fn slow() -> Result<u32, std::io::Error> {
    Ok(1)
}

#[cached(valid_if = id > 0)]
async fn checked(id: u32) -> u32 {
    id
}

#[cached(bloom(items = 1000))]
async fn filtered(id: u32) -> Result<u32, String> {
    Ok(id)
}

fn main() {}
