use cache_runtime::cached;

#[cached(tll = 30)]
async fn case_1(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(convert = "id")]
async fn case_2(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl = 30, ttl = 60)]
async fn case_3(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl)]
async fn case_4(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(skip = id)]
async fn case_5(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(30)]
async fn case_6(id: u32) -> Option<u32> {
    Some(id)
}

fn main() {}
