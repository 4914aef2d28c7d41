//! A list of ids in one call, against a call for each.

use std::cell::Cell;
use std::collections::HashMap;
use std::hint::black_box;

use cache_runtime::cached;
use futures_util::future::join_all;

use crate::measure::{medians, timed};
use crate::origin::{self, Product, counted};
use crate::stage::{self, Stage};
use crate::table::{Table, figure, whole};

/// In each trial.
const IDS: u64 = 20_000;

#[cached(ttl = 600, batch(ids))]
async fn listed(ids: Vec<u64>) -> HashMap<u64, Product> {
    ids.into_iter().map(|id| (id, counted(Product::new(id)))).collect()
}

#[cached(ttl = 600)]
async fn single(id: u64) -> Product {
    counted(Product::new(id))
}

#[derive(Clone, Copy)]
enum Way {
    Batch,
    CallForEach,
}

async fn call_lists(way: Way, first: u64, length: u64) {
    for ids in (0..IDS / length).map(|list| first + list * length).map(|it| it..it + length) {
        match way {
            Way::Batch => drop(black_box(listed(ids.collect()).await)),
            Way::CallForEach => drop(black_box(join_all(ids.map(single)).await)),
        }
    }
}

pub fn run() {
    let (stage, trials) = (Stage::new(|defaults| defaults), Cell::new(0));
    let table = Table::begin(
        "A list of ids, with an instant origin, in µs: one batch / a concurrent call for each id.",
        &["ids", "cold", "in Redis", "in memory"],
    );
    for length in [10, 100, 1_000] {
        let micros = |passes_before: usize| {
            medians(3, &[Way::Batch, Way::CallForEach], |&way| {
                let first = trials.replace(trials.get() + 1) * IDS;
                let config = stage.setup().config();
                let [writer, reader] =
                    [(); 2].map(|()| stage.tokio.block_on(stage::join(config.clone())));
                let pass = |number: usize| {
                    let calls =
                        [&writer, &reader, &reader][number].scope(call_lists(way, first, length));
                    let loads = if number == 0 { IDS } else { 0 };
                    origin::expect_loads("lists", loads, || stage.tokio.block_on(timed(calls)))
                };
                (0..passes_before).for_each(|number| _ = pass(number));
                pass(passes_before).as_secs_f64() * 1e6 / (IDS / length) as f64
            })
        };
        let cells =
            [0, 1, 2].map(micros).map(|it| format!("{} / {}", figure(it[0]), figure(it[1])));
        table.row(&whole(length as f64), cells);
    }
}
