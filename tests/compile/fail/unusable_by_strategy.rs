use cache_runtime::cached;

#[cached(refresh_every = 60)]
async fn case_1(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "logical_expire", refresh_every = 60)]
async fn case_2(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "never_expire", ttl = 60)]
async fn case_3(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "never_expire", max_stale = 60)]
async fn case_4(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "never_expire", stale_if_error = 60)]
async fn case_5(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = "never_expire", ttl_from = lifetime)]
async fn case_6(id: u32) -> Option<u32> {
    Some(id)
}

fn main() {}
