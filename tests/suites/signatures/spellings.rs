//! The ways in which an option's value, or a call's keys, may be written.

use cache_runtime::{Config, OriginConfig, cached, runtime, testing};
use futures_util::stream;

use super::{isolate, load, loads};

#[tokio::test]
async fn the_macros_own_path_works_and_an_entry_is_as_visible_as_its_function() {
    mod inner {
        #[cache_macros::cached(entry = one_entry)]
        pub(super) async fn one() -> u32 {
            1
        }
    }
    let _cache = isolate();
    inner::one_entry().set(2).await.unwrap();
    assert_eq!(inner::one().await, 2);
}

#[tokio::test]
async fn weigh_gives_any_integer_type() {
    #[cached(weigh = |text| text.len() as u64)]
    async fn wide() -> String {
        "four".into()
    }
    #[cached(weigh = |_| 30u32)]
    async fn narrow() -> u8 {
        0
    }
    #[cached(weigh = str::len)]
    async fn by_path() -> String {
        "x".repeat(200)
    }
    let _cache = isolate();
    tokio::join!(wide(), narrow(), by_path());
    assert_eq!(runtime().stats().functions.iter().map(|it| it.bytes).sum::<usize>(), 234);
}

#[tokio::test]
async fn a_fallback_may_be_an_async_block_or_closure() {
    #[cached(origin = "spellings", fallback = |_| async { id + load().await })]
    async fn block(id: u32) -> u32 {
        0
    }
    #[cached(origin = "spellings", fallback = |_| async move { id + load().await })]
    async fn moving(id: u32) -> u32 {
        0
    }
    #[cached(origin = "spellings", fallback = async |_| id + load().await)]
    async fn closure(id: u32) -> u32 {
        0
    }
    let one = Config::default().origin("spellings", OriginConfig::default().max_qps(1));
    let _cache = isolate();
    let answers = async { [block(0).await, block(10).await, moving(20).await, closure(30).await] };
    tokio::time::pause();
    assert_eq!(testing::runtime_with(one).scope(answers).await, [0, 11, 22, 33]);
}

#[tokio::test]
async fn a_filter_takes_any_integer_constant_and_iterators_or_streams_inside_spawn() {
    const ITEMS: usize = 500;
    #[cached(name = "spellings.filtered", bloom(items = ITEMS * 2))]
    async fn filtered(name: &str) -> Option<u32> {
        Some(load().await)
    }
    let _cache = isolate();
    let names = vec!["a".to_owned(), "b".to_owned()];
    let builds = tokio::spawn(async move {
        let (cache, name) = (runtime(), "spellings.filtered");
        [
            cache.build_filter(name, stream::iter(&names)).await,
            cache.build_filter(name, stream::iter(names.iter().map(|it| (it.as_str(),)))).await,
            cache.build_filter(name, names.iter().map(|it| (it.as_str(),))).await,
            cache.build_filter(name, &names).await,
            Ok(cache
                .try_build_filter(name, stream::iter(names.iter().map(|it| Ok::<_, ()>(&it[..]))))
                .await
                .unwrap()),
            cache.build_filter(name, names).await,
        ]
    });
    assert_eq!(builds.await.unwrap().map(Result::unwrap), [2; 6]);
    assert_eq!((filtered("b").await, filtered("c").await, loads()), (Some(1), None, 1));
}
