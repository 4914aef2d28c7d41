use cache_runtime::cached;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Session;

#[cached]
async fn session() -> Option<Session> {
    None
}

#[cached(verify = false)]
async fn unchecked() -> Session {
    Session
}

#[cached(tier = "local")]
async fn local() -> Session {
    Session
}

fn main() {}
