use cache_runtime::cached;

struct Handle<'a>(&'a mut u32);

#[derive(Clone)]
struct Counter(u32);

impl Counter {
    #[cached(strategy = "logical_expire", skip(self))]
    async fn bump(&mut self) -> u32 {
        self.0
    }
}

#[cached(strategy = "logical_expire", skip(h))]
async fn unique(h: &mut Handle<'_>) -> u32 {
    *h.0
}

#[cached(strategy = "never_expire", skip(h))]
async fn borrowing(h: Handle<'_>) -> u32 {
    *h.0
}

#[cached(strategy = "logical_expire")]
async fn nested(names: &[&str]) -> usize {
    names.len()
}

fn main() {}
