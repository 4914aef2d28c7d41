use cache_runtime::cached;

#[cached(strategy = "logical_expiry")]
async fn case_1(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(strategy = mutex)]
async fn case_2(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(tier = "disk")]
async fn case_3(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(jitter = 1.5)]
async fn case_4(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(version = -1)]
async fn case_5(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(name = "")]
async fn case_6(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(weigh = 100)]
async fn case_7(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(fallback = None)]
async fn case_8(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(entry = "case_entry")]
async fn case_9(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(entry = case_10)]
async fn case_10(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(bloom(error = 0.01))]
async fn case_11(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(bloom(items = 0))]
async fn case_12(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(bloom(items = 10, error = 1))]
async fn case_13(id: u32) -> Option<u32> {
    Some(id)
}

#[cached(bloom(item = 10))]
async fn case_14(id: u32) -> Option<u32> {
    Some(id)
}

fn main() {}
