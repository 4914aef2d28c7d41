//! A further process of the fleet, and what a section can order it to do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_tests::{Child, Parent};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::contender::{Contender, Kind, Setup};
use crate::measure::millis;
use crate::origin::{self, Page};
use crate::sections::{flood, footprint, spread};
use crate::stage;

/// A member's first message.
#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Takes [`Calls`], and answers with [`Timings`]. Without a kind, a call does nothing.
    Caller {
        kind: Option<Kind>,
        setup: Setup,
        origin_delay: Duration,
    },
    Flooder {
        setup: Setup,
    },
    Watcher {
        setup: Setup,
    },
    Hoarder {
        setup: Setup,
        hoard: footprint::Hoard,
    },
}

/// Calls of one key, each in a task of its own.
#[derive(Serialize, Deserialize)]
pub struct Calls {
    pub id: u64,
    pub count: u32,
    pub start: SystemTime,
    pub spacing: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Timings {
    /// For each call in order, the time from when it was due to its answer.
    pub millis: Vec<f64>,
    pub loads: u64,
}

pub struct Fleet(Vec<Child>);

impl Fleet {
    /// Returns when every member is ready.
    pub async fn start(size: usize, role: &Role) -> Self {
        let mut fleet = Self((0..size).map(|_| Child::spawn()).collect());
        fleet.ask::<()>(role).await;
        fleet
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, order: &impl Serialize) -> Vec<T> {
        self.0.iter_mut().for_each(|member| member.send(order));
        self.answers().await
    }

    pub async fn answers<T: DeserializeOwned>(&mut self) -> Vec<T> {
        join_all(self.0.iter_mut().map(Child::receive)).await
    }
}

/// A moment by which every member will have its order.
pub fn shortly() -> SystemTime {
    SystemTime::now() + Duration::from_millis(30)
}

pub fn instant_of(time: SystemTime) -> Instant {
    Instant::now() + time.duration_since(SystemTime::now()).unwrap_or_default()
}

pub async fn obey(mut parent: Parent) {
    match parent.receive().await {
        Role::Caller { kind, setup, origin_delay } => {
            if kind.is_some_and(Kind::is_ours) {
                stage::init(setup.config()).await;
            }
            let mut contender = None;
            if let Some(kind) = kind {
                // A first call opens its connections.
                contender.insert(Contender::connect(kind, &setup).await).get(u64::MAX).await;
            }
            origin::serve(Page::small(), origin_delay);
            parent.send(&());
            loop {
                let calls = parent.receive().await;
                parent.send(&call(contender.as_ref(), calls).await);
            }
        }
        Role::Flooder { setup } => flood::take_part(parent, &setup).await,
        Role::Watcher { setup } => spread::watch(parent, &setup).await,
        Role::Hoarder { setup, hoard } => footprint::take_part(parent, &setup, hoard).await,
    }
}

async fn call(contender: Option<&Arc<Contender>>, calls: Calls) -> Timings {
    let (start, loads) = (instant_of(calls.start), origin::loads());
    let mut tasks = Vec::new();
    for number in 0..calls.count {
        let due = start + calls.spacing * number;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let contender = contender.cloned();
        tasks.push(tokio::spawn(async move {
            if let Some(contender) = contender {
                contender.get(calls.id).await;
            }
            millis(due.elapsed())
        }));
    }
    let mut millis = Vec::new();
    for task in tasks {
        millis.push(task.await.expect("no call fails"));
    }
    Timings { millis, loads: origin::loads() - loads }
}
