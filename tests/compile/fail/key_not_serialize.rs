use cache_runtime::cached;

#[derive(Clone)]
struct Pool;

#[cached]
async fn argument(db: &Pool, id: u32) -> u32 {
    id
}

#[cached(strategy = "logical_expire", key(id, db), entry = part_entry)]
async fn part(db: Pool, id: u32) -> u32 {
    id
}

fn main() {}
