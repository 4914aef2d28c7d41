use cache_runtime::cached;

#[cached(ttl = "soon")]
async fn case_1(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl = -1)]
async fn case_2(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl = 250ms)]
async fn case_3(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl = true)]
async fn case_4(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(timeout = 0)]
async fn case_5(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "never_expire", refresh_every = "0s")]
async fn case_6(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(ttl = "5M")]
async fn minutes_or_months() {}

fn main() {}
