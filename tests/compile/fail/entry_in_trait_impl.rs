use cache_runtime::cached;

#[async_trait::async_trait]
trait Boxed {
    async fn find(&self) -> u32;
}

#[async_trait::async_trait]
impl Boxed for u32 {
    #[cached(skip(self), entry = find_entry)]
    async fn find(&self) -> u32 {
        1
    }
}

fn main() {}
