//! What a link's tasks share: the shards, which keys each serves, and whether they answer.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::failure::Failure;
use super::layout::{self, Layout};
use super::node::Node;
use super::request::Request;
use super::shard::{Shard, State};
use super::subscription::CatchingUp;
use super::wire::Dialer;
use super::{LinkEvent, LinkSettings, OnEvent};
use crate::config::RedisTarget;
use crate::config::target::{Address, Endpoint, Form};
use crate::{Error, keeper};

pub(super) struct Hub {
    pub(super) settings: LinkSettings,
    pub(super) form: Form,
    /// The configured addresses, for messages.
    pub(super) name: String,
    pub(super) seeds: Vec<Endpoint>,
    /// How to log in to a shard.
    pub(super) login: Endpoint,
    pub(super) dialer: Arc<Dialer>,
    pub(super) stop: CancellationToken,
    /// Asks for the layout to be discovered again.
    pub(super) outdated: Notify,
    pub(super) catching_up: CatchingUp,
    on_event: OnEvent,
    routes: RwLock<Routes>,
    opening: AtomicBool,
    up: AtomicBool,
    /// When the outage that was logged began.
    outage: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Routes {
    /// With those that own no slot yet, but were named in a redirect.
    shards: Vec<Arc<Shard>>,
    /// In order.
    slots: Vec<(RangeInclusive<u16>, Arc<Shard>)>,
}

impl Routes {
    fn shard_at(&mut self, hub: &Arc<Hub>, address: &Address) -> Arc<Shard> {
        let known = self.shards.iter().find(|shard| shard.endpoint.address == *address).cloned();
        known.unwrap_or_else(|| self.shards.push_mut(Shard::start(hub, address.clone())).clone())
    }

    fn owner(&self, key: &[u8]) -> Option<&Arc<Shard>> {
        if let [(_, only)] = &self.slots[..] {
            return Some(only);
        }
        let slot = layout::slot(key);
        let (slots, shard) =
            self.slots.get(self.slots.partition_point(|(it, _)| *it.end() < slot))?;
        slots.contains(&slot).then_some(shard)
    }
}

impl Hub {
    pub(super) fn new(
        target: &RedisTarget,
        settings: LinkSettings,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let seeds = target.endpoints("redis")?;
        let name = seeds.iter().map(|seed| seed.address.to_string()).collect::<Vec<_>>().join(", ");
        let dialer = Dialer {
            limit: settings.timeout.max(Duration::from_secs(1)),
            #[cfg(feature = "tls")]
            tls: (seeds[0].transport == crate::config::target::Transport::Tls)
                .then(|| super::tls::Tls::new(&target.tls))
                .transpose()
                .map_err(|cause| Error::Connect { address: name.clone(), cause })?,
        };
        Ok(Self {
            settings,
            form: target.form.clone(),
            name,
            login: target.data_login(&seeds[0]),
            seeds,
            dialer: Arc::new(dialer),
            stop: CancellationToken::new(),
            outdated: Notify::new(),
            catching_up: CatchingUp::default(),
            on_event,
            routes: RwLock::default(),
            opening: true.into(),
            up: false.into(),
            outage: Mutex::new(None),
        })
    }

    /// Runs `task` on the keeper until the link is closed.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        keeper::handle().spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn emit(&self, event: LinkEvent<'_>) {
        (self.on_event)(event);
    }

    /// Emits a change. Nothing counts as one until the link is open.
    pub(super) fn announce(&self, event: LinkEvent<'_>) {
        if !self.is_opening() {
            self.emit(event);
        }
    }

    pub(super) fn is_opening(&self) -> bool {
        self.opening.load(Ordering::Relaxed)
    }

    pub(super) fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed) && !self.stop.is_cancelled()
    }

    pub(super) fn in_outage(&self) -> bool {
        self.outage.lock().is_some()
    }

    pub(super) fn shard_count(&self) -> u32 {
        u32::try_from(self.routes.read().shards.len()).unwrap_or(u32::MAX)
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<Arc<Shard>> {
        self.routes.read().owner(key).cloned()
    }

    /// The node that serves all of these requests, if one does.
    pub(super) fn common_node(&self, requests: &[Request]) -> Option<Arc<Node>> {
        let routes = self.routes.read();
        let mut owners = requests.iter().map(|request| routes.owner(request.key()));
        let first = owners.next()??;
        owners.all(|owner| owner.is_some_and(|it| Arc::ptr_eq(it, first))).then(|| first.node())?
    }

    /// Starts to watch the address if it is new.
    pub(super) fn shard_at(self: &Arc<Self>, address: &Address) -> Arc<Shard> {
        self.routes.write().shard_at(self, address)
    }

    /// The nodes that answer, shuffled to spread a fleet over them.
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> =
            self.routes.read().shards.iter().filter_map(|it| it.node()).collect();
        fastrand::shuffle(&mut nodes);
        nodes
    }

    /// Waits until each shard has been tried. One that is merely unreachable is left for later.
    pub(super) async fn first_node(&self) -> Result<Arc<Node>, Failure> {
        let shards = self.routes.read().shards.clone();
        let mut worst = Failure::unreachable("no server holds any slot");
        for shard in shards {
            shard.first_attempt().await;
            if let State::Down(failure) = &*shard.state.borrow() {
                worst = worst.or_worse(failure.clone());
            }
        }
        self.nodes().pop().filter(|_| worst.is_unreachable()).ok_or(worst)
    }

    pub(super) fn install(self: &Arc<Self>, mut layout: Layout) {
        layout.sort_by_key(|(slots, _)| *slots.start());
        let mut routes = self.routes.write();
        let slots = layout.into_iter().map(|(slots, at)| (slots, routes.shard_at(self, &at)));
        let slots = slots.collect();
        let before = std::mem::replace(&mut routes.slots, slots);
        let Routes { shards, slots } = &mut *routes;
        let owns = |slots: &[(_, Arc<Shard>)], shard: &Arc<Shard>| {
            slots.iter().any(|(_, owner)| Arc::ptr_eq(owner, shard))
        };
        let is_down = |shard: &Shard| matches!(*shard.state.borrow(), State::Down(_));
        let useless = |it: &mut Arc<Shard>| !owns(slots, it) && (owns(&before, it) || is_down(it));
        shards.extract_if(.., useless).for_each(|shard| shard.retired.cancel());
        drop(routes);
        self.review();
    }

    pub(super) fn finish_opening(&self, failure: Option<&Failure>) {
        self.opening.store(false, Ordering::Relaxed);
        if let Some(failure) = failure.filter(|_| self.nodes().is_empty()) {
            self.log_outage(&self.name, failure);
            self.emit(LinkEvent::Down);
        }
        self.review();
    }

    /// Takes in the shards' states after a change.
    pub(super) fn review(&self) {
        let shards = self.routes.read().shards.clone();
        let (mut up, mut down) = (0, 0);
        for shard in &shards {
            let state = shard.state.borrow().clone();
            match state {
                State::Connecting => {}
                State::Up(_) => up += 1,
                State::Down(failure) => {
                    down += 1;
                    self.log_outage(&shard.endpoint.address.to_string(), &failure);
                }
            }
        }
        if up > 0 {
            self.up.store(true, Ordering::Relaxed);
        } else if down == shards.len() && self.up.swap(false, Ordering::Relaxed) {
            self.announce(LinkEvent::Down);
        }
        if up > 0
            && up == shards.len()
            && let Some(began) = self.outage.lock().take()
        {
            tracing::info!(redis = self.name, outage = ?began.elapsed(), "Redis is back");
        }
    }

    fn log_outage(&self, server: &str, failure: &Failure) {
        if !self.is_opening() && !self.in_outage() {
            *self.outage.lock() = Some(Instant::now());
            let (redis, cause) = (&self.name, &failure.cause);
            tracing::warn!(redis, server, cause, "Redis is unavailable; calls go on without it");
        }
    }
}
