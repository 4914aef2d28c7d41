use cache_runtime::cached;

#[cached(ttl = Some(60))]
async fn case_1(id: u32) -> Option<u32> {
    Some(id)
}

fn main() {}
