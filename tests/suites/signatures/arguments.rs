use std::sync::{Arc, Mutex};

use cache_runtime::{cached, runtime};
use serde::Serialize;

use super::{Conn, Handle, Pool, Run, isolate, load, loads, under_each_strategy};

#[derive(Clone, Serialize)]
struct Point {
    x: u32,
    y: u32,
}

#[derive(Clone)]
struct Meta {
    id: String,
}

#[derive(Clone)]
struct Noisy(&'static str, Arc<Mutex<Vec<&'static str>>>);

impl Drop for Noisy {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0);
    }
}

macro_rules! suite {
    ($strategy:literal) => {
        #[tokio::test]
        async fn references() {
            #[cached(strategy = $strategy, skip(db))]
            async fn find(db: &Pool, a: &str, b: &[u32], c: &Point, d: Option<&str>) -> String {
                format!("{} {a} {b:?} {} {d:?} {}", db.0, c.x, load().await)
            }
            #[cached(strategy = $strategy, entry = label_entry)]
            async fn label<'a>(a: &'static str, b: &'a str, c: Option<&'a Point>) -> String {
                format!("{a} {b} {:?} {}", c.map(|point| point.y), load().await)
            }
            let _runtime = isolate();
            let point = Point { x: 3, y: 4 };
            for db in [Pool(1), Pool(2)] {
                let name = String::from("a");
                assert_eq!(find(&db, &name, &[2], &point, None).await, "1 a [2] 3 None 1");
                assert_eq!(find(&db, &name, &[], &point, Some("d")).await, "1 a [] 3 Some(\"d\") 2");
                assert_eq!(label("s", &name, Some(&point)).await, "s a Some(4) 3");
            }
        }

        #[tokio::test]
        async fn patterns_are_keyed_by_the_whole_argument() {
            #[cached(strategy = $strategy)]
            async fn sum((a, mut b): (u32, u32), Point { x, .. }: Point, &c: &u32, _: u8) -> u32 {
                b += load().await * 100;
                a + b + x + c
            }
            let _runtime = isolate();
            assert_eq!(sum((1, 2), Point { x: 3, y: 0 }, &4, 0).await, 110);
            assert_eq!(sum((1, 2), Point { x: 3, y: 0 }, &4, 0).await, 110);
            assert_eq!(sum((1, 2), Point { x: 3, y: 1 }, &4, 0).await, 210);
            assert_eq!(sum((1, 2), Point { x: 3, y: 1 }, &4, 1).await, 310);
        }

        #[tokio::test]
        async fn options_see_a_patterns_names_with_their_own_types() {
            #[cached(strategy = $strategy, key(id, x % 2, *y), valid_if = x > 0 && n < 9)]
            async fn direct(Meta { id }: Meta, (x, _): (u32, u32), &n: &u8, (y,): &(u8,)) -> Option<u32> {
                drop(id);
                Some(load().await)
            }
            #[cached(strategy = $strategy, key(id, x % 2), valid_if = x > 0, entry = lent_entry)]
            async fn lent(Meta { id }: Meta, (x, _): (u32, u32)) -> Option<u32> {
                drop(id);
                Some(load().await)
            }
            let _runtime = isolate();
            let meta = || Meta { id: "a".into() };
            for (x, expected) in [(0, [None, None]), (1, [Some(1), Some(2)]), (3, [Some(1), Some(2)])] {
                let found = [direct(meta(), (x, x), &1, &(1,)).await, lent(meta(), (x, x)).await];
                assert_eq!(found, expected);
            }
        }

        #[tokio::test]
        async fn the_key_is_the_value_on_entry() {
            #[cached(strategy = $strategy)]
            async fn next(mut at: u32, mut name: &str) -> (u32, String) {
                at += load().await;
                name = name.trim();
                (at, name.to_owned())
            }
            let _runtime = isolate();
            assert_eq!(next(1, " a").await, (2, "a".into()));
            assert_eq!(next(1, " a").await, (2, "a".into()));
            assert_eq!(next(2, "a").await, (4, "a".into()));
        }

        #[tokio::test]
        async fn key_expressions_borrow() {
            #[cached(strategy = $strategy, key(mail.to_lowercase()))]
            async fn user(mail: &str) -> u32 {
                load().await
            }
            #[cached(strategy = $strategy, key(meta.id, (name, 1)), tags(("name", name)))]
            async fn moved(meta: &Meta, name: String) -> (String, u32) {
                (name, load().await)
            }
            let _runtime = isolate();
            assert_eq!([user("A@b").await, user("a@B").await, user("c").await], [1, 1, 2]);
            let meta = Meta { id: "m".into() };
            assert_eq!(moved(&meta, "n".into()).await, ("n".into(), 3));
            assert_eq!(moved(&meta, "n".into()).await, ("n".into(), 3));
            runtime().invalidate_tag(("name", "n")).await.unwrap();
            assert_eq!(moved(&meta, "n".into()).await, ("n".into(), 4));
        }

        #[tokio::test]
        async fn an_entrys_key_may_shadow_and_format_its_arguments() {
            #[cached(
                strategy = $strategy,
                name = concat!("shadowing-", $strategy),
                entry = shadowing_entry,
                key(
                    ids.iter().map(|x| x + 1).sum::<u32>(),
                    Point { x, y: x / 2 },
                    format!("{x} {}", x > 1),
                    { let x = x + 1; x * 2 },
                    match ids.first() { Some(x) if *x > 0 => *x, _ => x },
                    if let Some(x) = x.checked_sub(9) { x } else { x },
                ),
            )]
            async fn shadowing(ids: &[u32], x: u32) -> u32 {
                load().await
            }
            let _runtime = isolate();
            assert_eq!([shadowing(&[1, 2], 4).await, shadowing(&[1, 2], 4).await], [1, 1]);
            let key = (5, Point { x: 4, y: 2 }, "4 true", 10, 1, 4);
            runtime().invalidate(concat!("shadowing-", $strategy), key).await.unwrap();
            assert_eq!(shadowing(&[1, 2], 4).await, 2);
        }

        #[tokio::test]
        async fn names_do_not_clash_with_the_expansions() {
            #[cached(strategy = $strategy, entry = clash_entry, fallback = |outcome| outcome.retry_after().subsec_nanos() + call)]
            async fn clash(site: u32, call: u32, lease: u32, purpose: u32, r#type: u32) -> u32 {
                site + call + lease + purpose + r#type + load().await
            }
            let _runtime = isolate();
            assert_eq!([clash(1, 2, 3, 4, 5).await, clash(1, 2, 3, 4, 5).await], [16, 16]);
        }

        #[tokio::test]
        async fn impl_trait_that_is_owned() {
            #[cached(strategy = $strategy, entry = greet_entry)]
            async fn greet(name: impl AsRef<str> + Serialize + Clone + Send + 'static) -> String {
                let number = load().await;
                format!("{} {number}", name.as_ref())
            }
            let _runtime = isolate();
            assert_eq!([greet("a").await, greet("a").await], ["a 1", "a 1"]);
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn borrows_that_only_mutex_can_use() {
    trait Store {
        fn get(&self) -> u32;
    }
    impl Store for u32 {
        fn get(&self) -> u32 {
            *self
        }
    }
    struct Ticket(u32);

    #[cached(skip(h, store, ticket))]
    async fn read(h: &mut Handle<'_>, store: &(dyn Store + Sync), ticket: Ticket) -> u32 {
        load().await;
        let Ticket(number) = ticket;
        match h {
            Handle::Pool(pool) => pool.0,
            Handle::Conn(conn) => {
                conn.queries += 1;
                store.get() + number
            }
        }
    }
    #[cached(skip(h, store, ticket), entry = reread_entry)]
    async fn reread(h: &mut Handle<'_>, store: &(dyn Store + Sync), ticket: Ticket) -> u32 {
        read(h, store, ticket).await
    }

    let _runtime = isolate();
    let task = tokio::spawn(async {
        let mut conn = Conn { queries: 0 };
        assert_eq!(reread(&mut Handle::Conn(&mut conn), &1, Ticket(2)).await, 3);
        assert_eq!(read(&mut Handle::Pool(&Pool(9)), &1, Ticket(2)).await, 3);
        conn.queries
    });
    assert_eq!((task.await.unwrap(), loads()), (1, 1));
}

#[tokio::test]
async fn executors_that_are_not_static_share_invalidations_inside_spawn() {
    #[cached(skip(x), entry = colours_entry)]
    async fn colours<'c, X: Run<'c>>(x: X) -> String {
        x.run().await.to_owned()
    }
    #[cached(skip(x), entry = sizes_entry)]
    async fn sizes(x: impl Run<'_>, names: impl IntoIterator<Item = &str> + Serialize) -> String {
        let count = names.into_iter().count();
        format!("{count} {}", x.run().await)
    }
    #[cached(skip(x))]
    async fn shapes<'c, X: Run<'c>>(x: X) -> String {
        x.run().await.to_owned()
    }

    let _runtime = isolate();
    let task = tokio::spawn(async {
        let (pool, mut conn) = (Pool(1), Conn { queries: 0 });
        for _ in 0..2 {
            assert_eq!([colours(&mut conn).await, colours(&pool).await], ["conn", "pool"]);
            assert_eq!([shapes(&mut conn).await, shapes(&pool).await], ["conn", "pool"]);
            assert_eq!(
                [sizes(&mut conn, ["a"]).await, sizes(&pool, ["a"]).await],
                ["1 conn", "1 pool"]
            );
        }
        assert_eq!((conn.queries, loads()), (3, 6));

        colours_entry(&pool).invalidate().await.unwrap();
        colours(&mut conn).await;
        assert_eq!(conn.queries, 4);
        colours_entry(&mut conn).refresh().await;
        sizes_entry(&mut conn, ["a"]).uncached().await;
        assert_eq!(conn.queries, 6);
    });
    task.await.unwrap();
}

#[tokio::test]
async fn arguments_drop_as_they_do_without_the_attribute() {
    async fn plain(a: Noisy, _: Noisy, (c, _): (Noisy, Noisy), _e: Noisy) -> usize {
        let _local = Noisy("local", a.1.clone());
        load().await;
        c.1.lock().unwrap().len()
    }
    #[cached(key())]
    async fn cached(a: Noisy, _: Noisy, (c, _): (Noisy, Noisy), _e: Noisy) -> usize {
        let _local = Noisy("local", a.1.clone());
        load().await;
        c.1.lock().unwrap().len()
    }
    let _runtime = isolate();
    let log = Arc::new(Mutex::new(Vec::new()));
    let noisy = |name| Noisy(name, log.clone());
    assert_eq!(plain(noisy("a"), noisy("b"), (noisy("c"), noisy("d")), noisy("e")).await, 0);
    let expected = std::mem::take(&mut *log.lock().unwrap());
    assert_eq!(cached(noisy("a"), noisy("b"), (noisy("c"), noisy("d")), noisy("e")).await, 0);
    assert_eq!(*log.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_hit_clones_no_argument_and_evaluates_no_tag() {
    struct Counted(Arc<Mutex<Vec<&'static str>>>);
    impl Counted {
        fn note(&self, event: &'static str) -> u32 {
            self.0.lock().unwrap().push(event);
            0
        }
    }
    impl Clone for Counted {
        fn clone(&self) -> Self {
            self.note("clone");
            Self(self.0.clone())
        }
    }
    #[cached(strategy = "logical_expire", key(log.note("key")), tags(log.note("tag")))]
    async fn direct(log: &Counted) -> u32 {
        load().await
    }
    #[cached(key(log.note("key")), tags(log.note("tag")), entry = lent_entry)]
    async fn lent(log: &Counted) -> u32 {
        load().await
    }
    let _runtime = isolate();
    let log = Counted(Arc::default());
    let events = || std::mem::take(&mut *log.0.lock().unwrap());
    lent(&log).await;
    assert_eq!(events(), ["key", "tag"]);
    direct(&log).await;
    assert_eq!(events(), ["key", "tag", "clone", "key"], "the load checks the key in its task");

    assert_eq!([lent(&log).await, direct(&log).await], [1, 2]);
    assert_eq!(events(), ["key", "key"]);
}
