//! A batch function gives what its body would, over random lists, writes and failures.

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, cached};
use fastrand::Rng;
use futures_util::future::join_all;

use super::{Down, Table};
use crate::flow::support::pass;

const IDS: u32 = 24;

type Listed = Result<Vec<(u32, u32)>, Down>;

/// An id has as many rows as its value says, up to two.
fn list(rows: &super::Rows, ids: &[u32]) -> Vec<(u32, u32)> {
    let firsts = ids.iter().enumerate().filter(|(place, id)| !ids[..*place].contains(id));
    let of = |(_, id)| rows.get(id).map(|&row| (0..row % 3).map(move |n| (*id, row + n)));
    firsts.filter_map(of).flatten().collect()
}

macro_rules! subjects {
    ($($function:ident($($option:tt)*)($($setting:tt)*);)*) => {
        $(
            #[cached(name = stringify!($function), skip(table), $($option)*, batch(ids, by = |row| row.0, $($setting)*))]
            async fn $function(table: &Table, ids: &[u32]) -> Listed {
                let rows = table.query(ids).await;
                tokio::task::yield_now().await;
                Ok(list(&rows?, ids))
            }
        )*

        const NAMES: &[&str] = &[$(stringify!($function)),*];

        async fn call(name: &str, table: &Table, ids: &[u32]) -> Listed {
            match name {
                $(stringify!($function) => $function(table, ids).await,)*
                _ => unreachable!(),
            }
        }
    };
}

subjects! {
    listed_plainly(ttl = 1)();
    listed_in_parts(tier = "redis")(max = 3);
    listed_locally(tier = "local", ttl = 1, max_stale = 5)(max = 5, gather = "1ms");
    listed_together(ttl = 2)(max = 16, gather = "1ms");
    listed_in_background(strategy = "logical_expire", ttl = 1)(max = 4, gather = "1ms");
    listed_for_ever(strategy = "never_expire", refresh_every = 1)(max = 7);
}

async fn holds(name: &str, random: &mut Rng) {
    let (fleet, table) = (Fleet::new(), &Table::default());
    let runtimes = [(); 2].map(|()| fleet.join(Config::default()));
    for _ in 0..60 {
        for _ in 0..random.usize(..4) {
            let id = random.u32(..IDS);
            table.write(id, random.bool().then(|| random.u32(..100)));
            runtimes[random.usize(..2)].invalidate(name, (id,)).await.unwrap();
        }
        let is_down = random.u8(..6) == 0;
        table.set_down(is_down);
        pass([1, 1, 700][random.usize(..3)]).await;
        let calls = (0..random.usize(1..6)).map(|_| {
            let ids: Vec<_> = (0..random.usize(..10)).map(|_| random.u32(..IDS)).collect();
            runtimes[random.usize(..2)].scope(async move { (call(name, table, &ids).await, ids) })
        });
        for (found, ids) in join_all(calls).await {
            let expected = Ok(list(&table.rows(&ids), &ids));
            assert!(
                found == expected || is_down && found.is_err(),
                "{name}{ids:?}: {found:?}, not {expected:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_function_equals_its_body() {
    for seed in 0..8 {
        for name in NAMES {
            holds(name, &mut Rng::with_seed(seed)).await;
        }
    }
}
