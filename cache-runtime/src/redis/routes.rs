//! Which shard serves which keys, and taking requests there, and again wherever a reply points.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::sync::oneshot;

use super::deployment::Deployment;
use super::error::{LinkError, Remedy};
use super::pool::Pool;
use super::queue::{Answered, Deadline};
use super::request::{Replies, Request, Retry};
use super::shard::Shard;
use crate::config::redis_target::{Form, Location};
use crate::error::RedisFault;

const SLOTS: u16 = 16384;
pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS - 1;
const MOST_ATTEMPTS: usize = 6;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// The master of each range of slots.
pub(super) type SlotMap = Vec<(RangeInclusive<u16>, Location)>;

pub(super) struct Routes {
    pub(super) deployment: Arc<Deployment>,
    table: RwLock<Shards>,
}

#[derive(Default)]
struct Shards {
    /// With those that own no slot yet, but were named in a redirect.
    shards: Vec<Arc<Shard>>,
    /// In order.
    slots: Vec<(RangeInclusive<u16>, Arc<Shard>)>,
}

impl Shards {
    fn owner(&self, key: &[u8]) -> Option<&Arc<Shard>> {
        if let [(_, only)] = &self.slots[..] {
            return Some(only);
        }
        let slot = slot(key);
        let (slots, shard) =
            self.slots.get(self.slots.partition_point(|(it, _)| *it.end() < slot))?;
        slots.contains(&slot).then_some(shard)
    }

    /// Starts to supervise the location if it is new.
    fn shard_at(&mut self, deployment: &Arc<Deployment>, location: &Location) -> Arc<Shard> {
        let known = self.shards.iter().find(|it| it.endpoint.location == *location).cloned();
        known.unwrap_or_else(|| {
            deployment.status.add(location);
            let shard = Shard::start(deployment, location.clone());
            self.shards.push(shard.clone());
            shard
        })
    }
}

impl Routes {
    pub(super) fn new(deployment: Deployment) -> Arc<Self> {
        Arc::new(Self { deployment: Arc::new(deployment), table: RwLock::default() })
    }

    /// Follows a new map, and retires the shards that it leaves without use.
    pub(super) fn install(&self, mut map: SlotMap) {
        map.sort_by_key(|(slots, _)| *slots.start());
        let mut table = self.table.write();
        let slots =
            map.into_iter().map(|(slots, at)| (slots, table.shard_at(&self.deployment, &at)));
        let slots = slots.collect();
        let before = std::mem::replace(&mut table.slots, slots);
        let Shards { shards, slots } = &mut *table;
        let owns = |slots: &[(_, Arc<Shard>)], shard: &Arc<Shard>| {
            slots.iter().any(|(_, owner)| Arc::ptr_eq(owner, shard))
        };
        let is_useless = |shard: &mut Arc<Shard>| {
            !owns(slots, shard) && (owns(&before, shard) || shard.failure().is_some())
        };
        for shard in shards.extract_if(.., is_useless) {
            shard.retire();
            self.deployment.status.set(&shard.endpoint.location, None);
        }
    }

    /// The masters that answer, shuffled to spread a fleet over them.
    pub(super) fn pools(&self) -> Vec<Arc<Pool>> {
        let mut pools: Vec<_> =
            self.table.read().shards.iter().filter_map(|it| it.pool()).collect();
        fastrand::shuffle(&mut pools);
        pools
    }

    /// Whether they answer or not.
    #[cfg(feature = "admin")]
    pub(super) fn masters(&self) -> Vec<crate::config::redis_target::Endpoint> {
        self.table.read().shards.iter().map(|shard| shard.endpoint.clone()).collect()
    }

    /// Waits until each shard has been tried. One that is merely unreachable is left for later.
    pub(super) async fn first_pool(&self) -> Result<Arc<Pool>, LinkError> {
        let shards = self.table.read().shards.clone();
        let mut worst = LinkError::unreachable("no server holds any slot");
        for shard in shards {
            shard.first_attempt().await;
            if let Some(failure) = shard.failure() {
                let (at, is_named) =
                    (&shard.endpoint.location, self.deployment.form == Form::Server);
                worst = worst.or_worse(if is_named { failure } else { failure.of_master(at) });
            }
        }
        self.pools().pop().filter(|_| worst.remedy == Remedy::Waiting).ok_or(worst)
    }

    pub(super) async fn send(&self, mut requests: Vec<Request>, deadline: Deadline) -> Replies {
        let mut is_due: fn(&Request) -> bool = |_| true;
        if let Some(answered) = self.submit_whole(&mut requests, deadline) {
            requests = match answered.await.unwrap_or(Err(RedisFault::Down)) {
                Ok(requests) => requests,
                failed => return Replies::new(failed),
            };
            is_due = |request| request.retry.is_some();
        }
        if requests.iter().any(is_due) {
            requests = Box::pin(self.scatter(requests, is_due, deadline)).await;
        }
        Replies::new(Ok(requests))
    }

    /// Takes the requests to the master that serves them all, if one does.
    fn submit_whole(
        &self,
        requests: &mut Vec<Request>,
        deadline: Deadline,
    ) -> Option<oneshot::Receiver<Answered>> {
        let table = self.table.read();
        let mut owners = requests.iter().map(|request| table.owner(request.key()));
        let first = owners.next()??;
        let is_common = owners.all(|owner| owner.is_some_and(|it| Arc::ptr_eq(it, first)));
        is_common
            .then(|| first.with_pool(|pool| pool.submit(std::mem::take(requests), deadline)))?
    }

    /// Sends the requests that are due to their shards, until no reply asks for more.
    async fn scatter(
        &self,
        requests: Vec<Request>,
        mut is_due: fn(&Request) -> bool,
        deadline: Deadline,
    ) -> Vec<Request> {
        let mut all: Vec<_> = requests.into_iter().map(Ok::<_, RedisFault>).collect();
        for _ in 0..MOST_ATTEMPTS {
            let parts = self.split(&mut all, is_due);
            if parts.is_empty() {
                break;
            }
            let timeout = self.deployment.settings.timeout;
            for (places, answered) in
                join_all(parts.into_iter().map(|it| it.send(timeout, deadline))).await
            {
                match answered {
                    Ok(requests) => {
                        places.into_iter().zip(requests).for_each(|(at, it)| all[at] = Ok(it));
                    }
                    Err(fault) => places.into_iter().for_each(|at| all[at] = Err(fault)),
                }
            }
            is_due = |request| request.retry.is_some();
        }
        all.into_iter().map(|request| request.unwrap_or_else(Request::failed)).collect()
    }

    /// Takes out the requests that are due, by shard. One that no shard serves has failed.
    fn split(
        &self,
        all: &mut [Result<Request, RedisFault>],
        is_due: fn(&Request) -> bool,
    ) -> Vec<Part> {
        let mut parts: Vec<Part> = Vec::new();
        for (place, request) in
            all.iter_mut().enumerate().filter(|(_, it)| it.as_ref().is_ok_and(is_due))
        {
            let Ok(request) = std::mem::replace(request, Err(RedisFault::Down)) else { continue };
            let Some(shard) = self.destination(&request) else { continue };
            let part =
                parts.iter().position(|it| Arc::ptr_eq(&it.shard, &shard)).unwrap_or_else(|| {
                    parts.push(Part { shard, places: Vec::new(), requests: Vec::new() });
                    parts.len() - 1
                });
            parts[part].places.push(place);
            parts[part].requests.push(request);
        }
        parts
    }

    fn destination(&self, request: &Request) -> Option<Arc<Shard>> {
        let redirect = request.retry.as_deref().filter(|_| self.deployment.form == Form::Cluster);
        if let Some(Retry::Moved(_)) = redirect {
            self.deployment.rediscover.notify_one();
        }
        match redirect {
            Some(Retry::Moved(location) | Retry::Ask(location)) => {
                Some(self.table.write().shard_at(&self.deployment, location))
            }
            _ => self.table.read().owner(request.key()).cloned(),
        }
    }
}

/// The requests for one shard, each with its place among the others.
struct Part {
    shard: Arc<Shard>,
    places: Vec<usize>,
    requests: Vec<Request>,
}

impl Part {
    async fn send(self, timeout: Duration, deadline: Deadline) -> (Vec<usize>, Answered) {
        if self.requests.iter().any(|it| matches!(it.retry.as_deref(), Some(Retry::Soon))) {
            tokio::time::sleep(MIGRATION_PAUSE).await;
        }
        let answered = match self.shard.pool_soon(timeout).await {
            Some(pool) => {
                pool.submit(self.requests, deadline).await.unwrap_or(Err(RedisFault::Down))
            }
            None => Err(RedisFault::Down),
        };
        (self.places, answered)
    }
}

/// The key's cluster slot. Only the text in its first `{...}` counts, if there is any.
fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let inside = &key[open + 1..];
        inside.iter().position(|&byte| byte == b'}').map(|close| &inside[..close])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))
        % SLOTS
}

#[cfg(test)]
mod tests {
    use super::slot;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31C3);
        assert_eq!(slot(b"a{123456789}{b}"), 0x31C3);
        assert_eq!(slot(b"a{{b}}"), slot(b"{b"));
        assert_ne!(slot(b"a{}{b}"), slot(b"b"));
    }
}
