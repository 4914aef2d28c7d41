//! How long an invalidation takes to reach another process.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use cache_tests::Parent;
use futures_util::{StreamExt, poll};
use serde::{Deserialize, Serialize};

use crate::bare;
use crate::contender::{Contender, Kind, Setup};
use crate::measure::{interleave, per_mille};
use crate::member::{Fleet, Role};
use crate::origin;
use crate::stage::{self, Stage};
use crate::table::{Table, figure};

const SAMPLES: usize = 2_000;
const CHANNEL: &str = "bare";
const KINDS: [Kind; 3] = [Kind::Mutex, Kind::MultiTier, Kind::Bare];

/// Whose copy of which key to watch.
#[derive(Serialize, Deserialize)]
struct Watch {
    place: usize,
    id: u64,
}

pub fn run() {
    let stage = Stage::new(|defaults| defaults);
    let (tokio, setup) = (&stage.tokio, stage.setup());
    let contenders = KINDS.map(|kind| tokio.block_on(Contender::connect(kind, &setup)));
    let mut publisher = tokio.block_on(bare::connect(setup.url()));
    let mut watcher = tokio.block_on(Fleet::start(1, &Role::Watcher { setup }));
    let mut id = 0;
    let micros = interleave(SAMPLES, &[0, 1, 2], |&place| {
        id += 1;
        tokio.block_on(async {
            watcher.ask::<()>(&Watch { place, id }).await;
            thread::sleep(Duration::from_micros(200));
            let sent = SystemTime::now();
            if KINDS[place] == Kind::Bare {
                let publish = redis::cmd("PUBLISH").arg((CHANNEL, id)).take();
                publish.exec_async(&mut publisher).await.expect("Redis answers");
            } else {
                contenders[place].invalidate(id).await;
            }
            let noticed: SystemTime = watcher.answers().await[0];
            noticed.duration_since(sent).expect("the copy lasted until then").as_secs_f64() * 1e6
        })
    });

    let table = Table::begin(
        "From the call of `invalidate` until another process no longer serves its copy.",
        &["", "p50, µs", "p99, µs"],
    );
    let at = |place: usize, rank| per_mille(micros[place].iter().copied(), rank);
    for (place, label) in ["**ours**", KINDS[1].name(), "a bare `PUBLISH`"].into_iter().enumerate()
    {
        table.row(label, [figure(at(place, 500)), figure(at(place, 990))]);
    }
}

/// The other process.
pub async fn watch(mut parent: Parent, setup: &Setup) {
    static PUBLISHED: AtomicBool = AtomicBool::new(false);
    stage::init(setup.config()).await;
    let ours = Contender::connect(Kind::Mutex, setup).await;
    // Every subscription gets a thread beside the caller's, as ours has.
    let beside = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let beside = Box::leak(Box::new(beside.expect("a tokio runtime")));
    let (client, peer_setup) = (bare::client(setup.url()), setup.clone());
    let peer = beside.spawn(async move { Contender::connect(Kind::MultiTier, &peer_setup).await });
    let contenders = [ours, peer.await.expect("no panic")];
    beside.spawn(async move {
        let mut subscription = client.get_async_pubsub().await.expect("Redis is up");
        subscription.subscribe(CHANNEL).await.expect("Redis is up");
        let note = async |_| PUBLISHED.store(true, Ordering::Relaxed);
        subscription.on_message().for_each(note).await;
    });
    // `multi-tier-cache` does not say when it has subscribed.
    tokio::time::sleep(Duration::from_millis(200)).await;
    parent.send(&());

    loop {
        let Watch { place, id } = parent.receive().await;
        let noticed = if let Some(contender) = contenders.get(place) {
            contender.get(id).await;
            parent.send(&());
            first_miss(contender, id).await
        } else {
            parent.send(&());
            while !PUBLISHED.swap(false, Ordering::Relaxed) {
                thread::yield_now();
            }
            SystemTime::now()
        };
        parent.send(&noticed);
    }
}

/// Calls without a pause until a call loads, and returns when that call found no copy.
async fn first_miss(contender: &Contender, id: u64) -> SystemTime {
    let loads = origin::loads();
    loop {
        let mut call = pin!(contender.get(id));
        let has_to_wait = poll!(&mut call).is_pending();
        let looked = SystemTime::now();
        if has_to_wait {
            call.await;
        }
        if origin::loads() > loads {
            return looked;
        }
        thread::yield_now();
    }
}
