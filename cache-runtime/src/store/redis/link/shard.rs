//! A master's address, and the task that watches it: greeting, heartbeat and reconnection.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::LinkEvent;
use super::failure::Failure;
use super::greeting::{self, Identity};
use super::hub::Hub;
use super::node::{Hints, Node, Pools};
use super::pace::{Backoff, patiently};
use super::server_clock::{Sample, ServerClock};
use super::wire::Wire;
use crate::config::target::{Address, Endpoint};

/// A cluster's shards take turns at this pace, so an idle process costs the same at any size.
const HEARTBEAT: Duration = Duration::from_millis(500);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(5);

pub(super) struct Shard {
    pub(super) endpoint: Endpoint,
    pub(super) state: watch::Sender<State>,
    /// Cancelled when the address no longer serves any key.
    pub(super) retired: CancellationToken,
    born: Instant,
}

#[derive(Clone)]
pub(super) enum State {
    /// The first attempt has not ended.
    Connecting,
    Up(Arc<Node>),
    Down(Failure),
}

impl Shard {
    pub(super) fn start(hub: &Arc<Hub>, address: Address) -> Arc<Self> {
        let shard = Arc::new(Self {
            endpoint: Endpoint { address, ..hub.login.clone() },
            state: watch::Sender::new(State::Connecting),
            retired: hub.stop.child_token(),
            born: Instant::now(),
        });
        let (hub, watched) = (hub.clone(), shard.clone());
        crate::keeper::handle().spawn(async move {
            watched.retired.run_until_cancelled(watched.watch(&hub)).await;
            watched.state.send_replace(State::Down(Failure::unreachable("no longer in use")));
        });
        shard
    }

    pub(super) fn node(&self) -> Option<Arc<Node>> {
        match &*self.state.borrow() {
            State::Up(node) => Some(node.clone()),
            State::Connecting | State::Down(_) => None,
        }
    }

    pub(super) async fn first_attempt(&self) {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Connecting)).await;
    }

    /// A new master is worth waiting for, during its first `timeout`.
    pub(super) async fn node_soon(&self, timeout: Duration) -> Option<Arc<Node>> {
        if let Some(left) = timeout.checked_sub(self.born.elapsed()) {
            let _ = tokio::time::timeout(left, self.first_attempt()).await;
        }
        self.node()
    }

    async fn watch(&self, hub: &Hub) {
        let (mut backoff, mut last_run) = (Backoff::default(), None);
        loop {
            backoff.pause().await;
            let outcome = match patiently(hub.dialer.limit, self.greet(hub)).await {
                Ok((wire, run_id, time)) => {
                    let same_server = run_id.is_some() && run_id == last_run;
                    if !same_server && last_run.is_some() {
                        hub.announce(LinkEvent::Restarted);
                    }
                    last_run.clone_from(&run_id);
                    if !same_server {
                        self.drop_node();
                        hub.announce(LinkEvent::MasterChanged);
                    }
                    let node = self.node().filter(|_| same_server);
                    let node = node.unwrap_or_else(|| self.publish(hub, run_id, time));
                    let outcome = heartbeat(hub, wire, &node).await;
                    if node.run_id.is_none() {
                        // During the pause its data connections could not tell a new server.
                        self.drop_node();
                    }
                    backoff.connection_lasted(time.received.elapsed());
                    outcome
                }
                Err(failure) => Err(failure),
            };
            if let Err(failure) = outcome {
                self.drop_node();
                self.state.send_replace(State::Down(failure));
                hub.review();
                hub.outdated.notify_one();
            }
        }
    }

    async fn greet(&self, hub: &Hub) -> Result<(Wire, Option<String>, Sample), Failure> {
        let mut wire = hub.dialer.dial(&self.endpoint).await?;
        let identity = Identity::of(&mut wire).await?;
        identity.check(&hub.form)?;
        let time = greeting::time(&mut wire).await?;
        // A fleet that publishes on each reconnection would flood itself.
        let channels = if hub.is_opening() { &hub.settings.channels[..] } else { &[] };
        greeting::probe(&mut wire, &hub.settings, &hub.form, channels).await?;
        Ok((wire, identity.run_id, time))
    }

    fn publish(&self, hub: &Hub, run_id: Option<String>, time: Sample) -> Arc<Node> {
        let node = Arc::new(Node {
            endpoint: self.endpoint.clone(),
            dialer: hub.dialer.clone(),
            timeout: hub.settings.timeout,
            run_id,
            clock: ServerClock::new(time),
            gone: self.retired.child_token(),
            hints: Hints::default(),
            pools: Pools::default(),
        });
        self.state.send_replace(State::Up(node.clone()));
        hub.review();
        hub.announce(LinkEvent::Up);
        node
    }

    fn drop_node(&self) {
        if let Some(node) = self.node() {
            node.gone.cancel();
        }
    }
}

/// Ends with `Ok` when only a new greeting can tell how the server is, and `Err` in an outage.
async fn heartbeat(hub: &Hub, mut wire: Wire, node: &Node) -> Result<(), Failure> {
    loop {
        let period = HEARTBEAT.saturating_mul(hub.shard_count()).min(SLOWEST_HEARTBEAT);
        let after_silence = tokio::select! {
            () = tokio::time::sleep(period) => false,
            () = node.hints.silence.notified() => true,
            () = node.hints.doubt.notified() => return Ok(()),
            _ = wire.read() => return Ok(()),
        };
        node.hints.flowing.store(false, Ordering::Relaxed);
        let beat = async {
            if after_silence {
                // A server that has paused its writers answers TIME, but not a script.
                wire.ask::<()>("EVAL", redis::cmd("EVAL").arg("return 1").arg(0)).await
            } else {
                greeting::time(&mut wire).await.map(|time| node.clock.correct(time))
            }
        };
        match patiently(node.timeout, async { Ok(beat.await.is_ok()) }).await {
            Ok(true) => {}
            Err(silence) if !node.hints.flowing.load(Ordering::Relaxed) => return Err(silence),
            Ok(false) | Err(_) => return Ok(()),
        }
    }
}
