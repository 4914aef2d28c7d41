//! The functions that `batch` can go on.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher, Hash};
use std::rc::Rc;

use async_trait::async_trait;
use cache_runtime::{cached, testing};
use serde::Serialize;

use super::{Rows, unwritten};

type Lengths<K> = std::io::Result<HashMap<K, usize, BuildHasherDefault<DefaultHasher>>>;

#[cached(batch(words))]
async fn lengths(words: &[String]) -> Lengths<String> {
    Ok(words.iter().map(|word| (word.clone(), word.len())).collect())
}

#[cached(tier = "local", batch(words))]
async fn borrowed<'a>(words: &[&'a str]) -> BTreeMap<&'a str, usize> {
    words.iter().map(|&word| (word, word.len())).collect()
}

#[cached(batch(ids), entry = generic_entry)]
async fn generic<K: Serialize + Clone + Eq + Hash + 'static>(ids: Vec<K>) -> HashMap<K, bool> {
    ids.into_iter().map(|id| (id, true)).collect()
}

#[cached(skip(runs), batch(ids, max = 1 + 1))]
async fn reusing(runs: &mut u32, (low, high): (u32, u32), text: String, mut ids: Vec<u32>) -> Rows {
    *runs += 1;
    ids.retain(|id| (low..high).contains(id) && !text.is_empty());
    drop(text);
    unwritten(ids)
}

#[cached(batch(ids))]
async fn unsendable(ids: &[u32]) -> Result<Rows, Rc<str>> {
    Ok(unwritten(ids.to_vec()))
}

#[cached(batch(ids))]
async fn boxed_error(ids: &[u32]) -> Result<Rows, Box<dyn std::error::Error>> {
    Ok(unwritten(ids.to_vec()))
}

#[cached(strategy = "logical_expire", batch(ids, by = |row| row.0), entry = sendable_entry)]
async fn sendable(
    _table: &str,
    ids: &[u32],
) -> Result<Vec<(u32, u8)>, Box<dyn std::error::Error + Send + Sync>> {
    Ok(ids.iter().map(|&id| (id, 1)).collect())
}

#[tokio::test]
async fn functions() {
    let runtime = testing::runtime();
    let _entered = runtime.enter();
    assert_eq!(lengths(&["ab".into()]).await.unwrap()["ab"], 2);
    assert_eq!(borrowed(&[&String::from("abc")]).await["abc"], 3);
    generic_entry('a').set(Some(false)).await.unwrap();
    assert_eq!(generic(vec!['a', 'b']).await, HashMap::from([('a', false), ('b', true)]));
    let mut runs = 0;
    assert_eq!(reusing(&mut runs, (1, 3), "x".into(), vec![0, 1, 2]).await, unwritten([1, 2]));
    assert_eq!(runs, 2);
    assert_eq!(unsendable(&[1]).await, Ok(unwritten([1])));
    let sent = tokio::spawn(runtime.scope(async { boxed_error(&[1]).await.unwrap() }));
    assert_eq!(sent.await.unwrap(), unwritten([1]));
    let sent = tokio::spawn(runtime.scope(async {
        sendable_entry("t", 1).set(vec![(1, 2)]).await.unwrap();
        sendable_entry("t", 2).refresh().await.unwrap();
        cache_runtime::warm([sendable_entry("t", 3)]).await;
        sendable("t", &[1, 2]).await.unwrap()
    }));
    assert_eq!(sent.await.unwrap(), [(1, 2), (2, 1)]);
}

#[derive(Clone)]
struct Shop {
    id: u32,
    runs: u32,
}

impl Shop {
    #[cached(key(self.id, id), batch(id in ids, gather = "1ms"), entry = price_entry)]
    async fn prices(&self, ids: &[u32]) -> Rows {
        ids.iter().map(|&id| (id, self.id)).collect()
    }

    #[cached(skip(self), batch(ids, max = 1))]
    async fn counted(&mut self, ids: &[u32]) -> Rows {
        self.runs += 1;
        unwritten(ids.to_vec())
    }
}

#[async_trait]
trait Catalog {
    async fn stock(&self, ids: &[u32]) -> Rows;
}

#[async_trait]
impl Catalog for Shop {
    #[cached(strategy = "logical_expire", key(self.id, id), batch(id in ids))]
    async fn stock(&self, ids: &[u32]) -> Rows {
        ids.iter().map(|&id| (id, self.id)).collect()
    }
}

#[tokio::test]
async fn methods() {
    let (_entered, mut shop) = (testing::runtime().enter(), Shop { id: 7, runs: 0 });
    shop.price_entry(1).set(Some(1)).await.unwrap();
    assert_eq!(shop.prices(&[1, 2]).await, Rows::from([(1, 1), (2, 7)]));
    assert_eq!(shop.counted(&[1, 2]).await, unwritten([1, 2]));
    assert_eq!(shop.runs, 2);
    assert_eq!(shop.stock(&[1]).await, Rows::from([(1, 7)]));
}
