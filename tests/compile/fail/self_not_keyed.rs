use cache_runtime::cached;

struct Repo {
    tenant: u32,
}

impl Repo {
    #[cached]
    async fn get(&self, id: u32) -> u32 {
        self.tenant + id
    }
}

fn main() {}
