//! The store in Redis: a hash for each key, and a random token for each function and tag.

use std::sync::Arc;
use std::time::Duration;

use super::markers::{Marker, Markers};
use super::names::{self, Names, Prefix};
use super::requests::Requests;
use super::tokens::{self, stamp_at};
use super::{
    Address, Change, Claim, Claimed, Each, Event, Listener, Mode, Pending, PendingEach, ProcessId,
    Query, Read, Server, Settled, Settlement, Store, Subject, message, pick, replies,
};
use crate::config::{Config, RedisTarget};
use crate::envelope::Stamp;
use crate::error::{Error, RedisFault};
use crate::redis::{Deadline, Link, LinkEvent, LinkSettings, Replies, Request};

/// The longest wait for a marker, unless `redis_timeout` is shorter. No copy is trusted beyond it.
const LONGEST_MARKER_WAIT: Duration = Duration::from_secs(2);
/// A bus loses messages only when a link is given up, which takes several times as long.
const BUS_CHECK_EVERY: Duration = Duration::from_secs(2);
const BUS_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct RedisStore {
    pub(crate) link: Link,
    pub(crate) requests: Requests,
    own_channel: String,
    markers: Arc<Markers>,
    marker_wait: Duration,
}

impl RedisStore {
    /// Connects, and from then on tells `listener` what other processes announce.
    pub(crate) async fn open(
        target: &RedisTarget,
        config: &Config,
        process: ProcessId,
        listener: Listener,
    ) -> Result<Self, Error> {
        let names = Names::new(&config.namespace);
        let channel = names.channel(target.database());
        let own_channel = names::own_channel(&channel, process);
        let markers = Arc::<Markers>::default();
        let (hear, its_markers) = (listener.clone(), markers.clone());
        let settings = LinkSettings {
            timeout: config.redis_timeout,
            require: config.require_redis,
            channels: vec![channel.clone(), own_channel.clone()],
            probe_key: Some(names.key(Prefix::Probe, "")),
            on_message: Arc::new(move |bytes| match message::parse(bytes) {
                Some((sender, _)) if sender == process => {}
                Some((_, event)) => hear(event),
                None => match message::parse_marker(bytes) {
                    Some(number) => its_markers.hear(number),
                    // It may be a later release's invalidation.
                    None => hear(Event::Link(LinkEvent::Gap)),
                },
            }),
        };
        let link =
            Link::open(target, settings, Arc::new(move |it| listener(Event::Link(it)))).await?;
        let requests = Requests::new(names, channel, process);
        let marker_wait = config.redis_timeout.min(LONGEST_MARKER_WAIT);
        let store = Self { link, requests, own_channel, markers, marker_wait };
        if config.require_redis && store.loses_messages().await {
            return Err(store.link.refusal(
                "a message that a script sends with PUBLISH does not reach a subscriber, so \
                 invalidations would not; in a cluster, check its bus",
            ));
        }
        Ok(store)
    }

    /// Connects without joining the fleet. `probe_key` and `on_message` are as in [`LinkSettings`].
    #[cfg(feature = "admin")]
    pub(crate) async fn visit(
        (target, names): (&RedisTarget, Names),
        timeout: Duration,
        probe_key: Option<String>,
        (on_message, on_event): (crate::redis::OnMessage, crate::redis::OnEvent),
    ) -> Result<Self, Error> {
        let channel = names.channel(target.database());
        let channels = vec![channel.clone()];
        let settings = LinkSettings { timeout, require: true, channels, probe_key, on_message };
        let link = Link::open(target, settings, on_event).await?;
        let (requests, (own_channel, markers, marker_wait)) =
            (Requests::new(names, channel, ProcessId::NOBODY), Default::default());
        Ok(Self { link, requests, own_channel, markers, marker_wait })
    }

    /// Whether the server takes an announcement, and answers the subscription, but does not deliver.
    async fn loses_messages(&self) -> bool {
        let marker = self.markers.issue();
        let request = self.requests.mark(&self.own_channel, marker.number);
        self.link.is_subscribed()
            && self.link.send_upkeep(request).await.value.is_ok()
            && self.is_lost(&marker, 1).await
    }

    /// If the subscription's own server has stalled, the wait begins again when that answers.
    async fn is_lost(&self, marker: &Marker<'_>, published: u32) -> bool {
        marker.heard(published, BUS_WAIT).await.is_err()
            && self.link.catch_up().await.is_ok()
            && marker.heard(published, BUS_WAIT).await.is_err()
    }

    pub(crate) fn names(&self) -> &Names {
        &self.requests.names
    }

    /// Tells of a gap whenever a cluster's bus does not carry a message in time. It never ends.
    pub(crate) async fn watch_bus(self: Arc<Self>, on_gap: impl Fn()) {
        loop {
            tokio::time::sleep(BUS_CHECK_EVERY).await;
            let (marker, published) = self.mark_each_master().await;
            if self.is_lost(&marker, published).await {
                on_gap();
            }
        }
    }

    async fn mark_each_master(&self) -> (Marker<'_>, u32) {
        let marker = self.markers.issue();
        let publish = || {
            let request = Request::command("PUBLISH", self.own_channel.clone());
            request.arg_with(|bytes| message::write_marker(bytes, marker.number))
        };
        let published = self.link.send_to_each(publish).await;
        (marker, published)
    }

    /// Sends what `ask` adds for each item, all at once, and has `answer` take each one's replies.
    async fn exchange<T, R>(
        &self,
        items: &[T],
        mut ask: impl FnMut(&T, &mut Vec<Request>),
        mut answer: impl FnMut(&T, &mut Replies) -> Result<R, RedisFault>,
    ) -> Each<R> {
        let mut requests = Vec::with_capacity(2 * items.len());
        for item in items {
            ask(item, &mut requests);
        }
        let mut replies = self.link.send(requests, Deadline::Timeout).await;
        let mut answers = Each::with_capacity(items.len());
        for item in items {
            answers.push(answer(item, &mut replies));
        }
        answers
    }

    /// As [`Self::exchange`], with a second try for the items that lost their connection and `may_repeat`.
    /// Hosted servers close connections, as when a login expires, and a new one may be all it takes.
    async fn insist<T: Clone, R>(
        &self,
        items: &[T],
        may_repeat: impl Fn(&T) -> bool,
        ask: impl Fn(&T, &mut Vec<Request>),
        answer: impl Fn(&T, &mut Replies) -> Result<R, RedisFault>,
    ) -> Each<R> {
        // The answers move into the box, or every waiting call would have room for them.
        let second_try = {
            let mut answers = self.exchange(items, &ask, &answer).await;
            let is_lost = |answer: &Result<R, _>| matches!(answer, Err(RedisFault::Down));
            if !(answers.iter().any(is_lost) && self.is_up()) {
                return answers;
            }
            let (places, lost) = pick(items, |at, item| is_lost(&answers[at]) && may_repeat(item));
            Box::pin(async move {
                let again = self.exchange(&lost, ask, answer).await;
                places.into_iter().zip(again).for_each(|(place, answer)| answers[place] = answer);
                answers
            })
        };
        second_try.await
    }

    /// For each claim of this mode without a stamp, makes the tokens that are missing.
    async fn mint_missing(
        &self,
        claims: &[(&Address, Claim)],
        stamps: &mut Each<Option<Stamp>>,
        mode: Mode,
    ) {
        let (places, lacking) =
            pick(claims, |place, (_, it)| it.mode == mode && stamps[place] == Ok(None));
        if places.is_empty() {
            return;
        }
        let ask = |(at, _): &(&Address, Claim), to: &mut _| self.requests.mint_tokens(at, to);
        let minted =
            Box::pin(self.exchange(&lacking, ask, |(at, _), replies| stamp_at(replies, at))).await;
        places.into_iter().zip(minted).for_each(|(place, stamp)| stamps[place] = stamp);
    }
}

impl Store for RedisStore {
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read> {
        let ask = |query: &Query<'_>, to: &mut _| self.requests.read(query, to);
        // A second claim would find the lease of the first.
        Box::pin(self.insist(keys, |query| query.claim.is_none(), ask, replies::read))
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        Box::pin(async move {
            // A lease names its stamp. A claim without one reads the tokens beside its script.
            let mut stamps: Each<_> = claims.iter().map(|(_, it)| Ok(it.view.stamp)).collect();
            self.mint_missing(claims, &mut stamps, Mode::Exclusive).await;

            let mut requests = Vec::with_capacity(2 * claims.len());
            for ((at, claim), stamp) in claims.iter().zip(&stamps) {
                if let Ok(stamp) = *stamp {
                    self.requests.claim((at, claim), stamp, &mut requests);
                }
            }
            let mut replies = self.link.send(requests, Deadline::Timeout).await;
            let mut answers = Each::with_capacity(claims.len());
            for ((at, _), stamp) in claims.iter().zip(&mut stamps) {
                answers.push(stamp.and_then(|_| replies.take().value));
                if *stamp == Ok(None) {
                    *stamp = stamp_at(&mut replies, at);
                }
            }

            self.mint_missing(claims, &mut stamps, Mode::Beside).await;
            let answers = claims.iter().zip(stamps).zip(answers);
            answers
                .map(|(((_, claim), stamp), answer)| {
                    replies::claimed(claim, answer?, stamp?.ok_or(RedisFault::Unexpected)?)
                })
                .collect()
        })
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        Box::pin(self.exchange(loads, |load, to| self.requests.settle(load, to), replies::settled))
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        let ask = |(at, claim): &(&Address, Claim), to: &mut Vec<_>| {
            to.push(self.requests.renew(at, claim));
        };
        Box::pin(self.exchange(claims, ask, |_, replies| replies.take().value.map(drop)))
    }

    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()> {
        let ask =
            move |change: &_, to: &mut Vec<_>| to.push(self.requests.invalidate(change, sender));
        let answer = |_: &_, replies: &mut Replies| replies.take().value.map(drop);
        Box::pin(self.insist(changes, |_| true, ask, answer))
    }

    fn mint<'a>(
        &'a self,
        _: Server,
        subjects: &'a [Subject],
        keep_for: Duration,
    ) -> Pending<'a, Stamp> {
        Box::pin(async move {
            let subscribed = || self.link.is_subscribed().then_some(()).ok_or(RedisFault::Behind);
            subscribed()?;
            let marker = self.markers.issue();
            let requests = subjects.iter().map(|subject| {
                let request = tokens::mint(self.names().of(subject), subject, keep_for);
                request
                    .arg(&self.own_channel)
                    .arg_with(|it| message::write_marker(it, marker.number))
            });
            let mut replies = self.link.send(requests.collect(), Deadline::Timeout).await;
            let (mut sum, mut published) = (0_u64, 0);
            for _ in subjects {
                let (token, markers): (Vec<u8>, u32) = replies.take().parse()?;
                (sum, published) = (sum.wrapping_add(tokens::digest(&token)), published + markers);
            }
            marker.heard(published, self.marker_wait).await?;
            // If they came through a new subscription, its gap has been announced by now.
            subscribed().map(|()| Stamp(sum))
        })
    }

    fn stamp<'a>(&'a self, _: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>> {
        let ask = |all: &&[Subject], to: &mut Vec<_>| {
            to.extend(all.iter().map(|it| tokens::read(self.names().of(it), it)));
        };
        let answer = |all: &&[Subject], replies: &mut _| tokens::stamp(replies, all.len());
        Box::pin(async move { self.insist(&[subjects], |_| true, ask, answer).await.remove(0) })
    }

    fn catch_up(&self) -> Pending<'_, ()> {
        Box::pin(async {
            if self.link.is_cluster() {
                let (marker, published) = self.mark_each_master().await;
                marker.heard(published, self.marker_wait).await?;
            }
            self.link.catch_up().await
        })
    }

    fn is_up(&self) -> bool {
        self.link.is_up()
    }
}
