//! Asks the sentinels for the master, and listens for its replacement.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::deployment::Deployment;
use super::error::LinkError;
use super::pace::{Backoff, patiently};
use crate::config::redis_target::{Endpoint, Location};

/// How long the other sentinels are awaited once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);
const PING_EVERY: Duration = Duration::from_secs(2);

/// Sentinels learn of a failover one by one, so the answer with the highest epoch wins.
pub(super) async fn discover(deployment: &Deployment, master: &str) -> Result<Location, LinkError> {
    let ask = |sentinel| patiently(deployment.dialer.limit, ask(deployment, sentinel, master));
    let mut answers: FuturesUnordered<_> = deployment.seeds.iter().map(ask).collect();
    let mut worst = LinkError::unreachable("no sentinel answers");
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

async fn ask(
    deployment: &Deployment,
    sentinel: &Endpoint,
    master: &str,
) -> Result<(u64, Location), LinkError> {
    let mut connection =
        deployment.dialer.dial(&Endpoint { database: 0, ..sentinel.clone() }).await?;
    let step = format!("asking a sentinel for the master `{master}`");
    let question = |what| redis::cmd("SENTINEL").arg(what).arg(master).take();
    let state: HashMap<String, String> = connection.ask(&step, &question("MASTER")).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    // During a failover only this answer already names the promoted replica.
    let (host, port) = connection.ask(&step, &question("GET-MASTER-ADDR-BY-NAME")).await?;
    Ok((epoch, Location::Tcp { host, port }))
}

/// Stays subscribed to one sentinel, and moves to the next when it fails.
pub(super) async fn listen(deployment: Arc<Deployment>, master: String) {
    let (mut backoff, seeds) = (Backoff::default(), &deployment.seeds);
    for sentinel in seeds.iter().cycle().skip(fastrand::usize(..seeds.len())) {
        backoff.pause().await;
        let began = Instant::now();
        let Err(failure) = listen_to(&deployment, sentinel, master.clone()).await;
        tracing::debug!(sentinel = %sentinel.location, failure.cause, "a sentinel was lost");
        backoff.connection_lasted(began.elapsed());
    }
}

async fn listen_to(
    deployment: &Arc<Deployment>,
    sentinel: &Endpoint,
    master: String,
) -> Result<Infallible, LinkError> {
    let (dialer, listener) = (&deployment.dialer, deployment.clone());
    let on_message = move |message: &[u8]| {
        if message.split(|&byte| byte == b' ').next() == Some(master.as_bytes()) {
            listener.rediscover.notify_one();
        }
    };
    let subscribe = dialer.subscribe(sentinel, &["+switch-master"], on_message);
    let mut connection = patiently(dialer.limit, subscribe).await?;
    // A switch may have gone unheard.
    deployment.rediscover.notify_one();
    loop {
        _ = timeout(PING_EVERY, connection.closed()).await;
        patiently(dialer.limit, connection.ping()).await?;
    }
}
