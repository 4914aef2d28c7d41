//! Asks the sentinels for the master, and listens for its replacement.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::failure::Failure;
use super::hub::Hub;
use super::pace::{Backoff, patiently};
use super::subscription::Listener;
use super::wire::Wire;
use crate::config::target::{Address, Endpoint};

/// How long the other sentinels are awaited once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);
const PING_EVERY: Duration = Duration::from_secs(2);

/// Sentinels learn of a failover one by one, so the answer with the highest epoch wins.
pub(super) async fn discover(hub: &Hub, master: &str) -> Result<Address, Failure> {
    let ask = |sentinel| patiently(hub.dialer.limit, ask(hub, sentinel, master));
    let mut answers: FuturesUnordered<_> = hub.seeds.iter().map(ask).collect();
    let mut worst = Failure::unreachable("no sentinel answers");
    let mut best = loop {
        match answers.next().await {
            Some(Ok(answer)) => break answer,
            Some(Err(failure)) => worst = worst.or_worse(failure),
            None => return Err(worst),
        }
    };
    while let Ok(Some(answer)) = timeout(STRAGGLERS, answers.next()).await {
        best = answer.ok().filter(|(epoch, _)| *epoch > best.0).unwrap_or(best);
    }
    Ok(best.1)
}

async fn dial(hub: &Hub, sentinel: &Endpoint) -> Result<Wire, Failure> {
    hub.dialer.dial(&Endpoint { database: 0, ..sentinel.clone() }).await
}

async fn ask(hub: &Hub, sentinel: &Endpoint, master: &str) -> Result<(u64, Address), Failure> {
    let mut wire = dial(hub, sentinel).await?;
    let step = format!("asking a sentinel for the master `{master}`");
    let question = |what| redis::cmd("SENTINEL").arg(what).arg(master).take();
    let state: HashMap<String, String> = wire.ask(&step, &question("MASTER")).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    // During a failover only this answer already names the promoted replica.
    let (host, port) = wire.ask(&step, &question("GET-MASTER-ADDR-BY-NAME")).await?;
    Ok((epoch, Address::Tcp { host, port }))
}

/// Stays subscribed to one sentinel, and moves to the next when it fails.
pub(super) async fn listen(hub: Arc<Hub>, master: String) {
    let mut backoff = Backoff::default();
    for sentinel in hub.seeds.iter().cycle().skip(fastrand::usize(..hub.seeds.len())) {
        backoff.pause().await;
        let began = Instant::now();
        let Err(failure) = listen_to(&hub, sentinel, &master).await;
        tracing::debug!(sentinel = %sentinel.address, failure.cause, "a sentinel was lost");
        backoff.connection_lasted(began.elapsed());
    }
}

async fn listen_to(hub: &Hub, sentinel: &Endpoint, master: &str) -> Result<Infallible, Failure> {
    let subscribe =
        async { Listener::subscribe(dial(hub, sentinel).await?, &["+switch-master"]).await };
    let mut listener = patiently(hub.dialer.limit, subscribe).await?;
    // A switch may have gone unheard.
    hub.outdated.notify_one();
    let on_message = |message: &[u8]| {
        if message.split(|&byte| byte == b' ').next() == Some(master.as_bytes()) {
            hub.outdated.notify_one();
        }
    };
    loop {
        listener.listen(PING_EVERY, on_message).await?;
        listener.ping(hub.dialer.limit, on_message).await?;
    }
}
