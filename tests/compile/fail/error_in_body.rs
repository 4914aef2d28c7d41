use cache_runtime::cached;

#[cached(strategy = "logical_expire", entry = wrong_entry)]
async fn wrong(name: &str) -> u32 {
    let length = name.len();
    length
}

fn main() {}
