use cache_runtime::cached;

struct Repo;

impl Repo {
    #[cached(entry = count_entry)]
    async fn count() -> u32 {
        1
    }
}

fn main() {}
