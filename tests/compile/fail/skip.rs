use cache_runtime::cached;

#[cached(skip(pol))]
async fn misspelt(pool: &str, id: u32) -> usize {
    pool.len() + id as usize
}

#[cached(skip(self))]
async fn not_a_method() {}

#[cached(skip(range.0))]
async fn field(range: (u32, u32)) -> u32 {
    range.1
}

#[cached(skip(low))]
async fn half_a_pattern((low, high): (u32, u32)) -> u32 {
    high - low
}

fn main() {}
