//! The fill step: a loaded value becomes an envelope in the store, and a copy in the process.

use smallvec::SmallVec;

use super::cache::{Cache, Target};
use super::call::{Call, at};
use super::flight::{Ending, Role};
use super::lookup::{Lookup, Next};
use super::outcome::Outcome;
use super::renewal::SentClaim;
use super::scope;
use crate::clock::Moment;
use crate::envelope::{Envelope, Provenance, Revision};
use crate::error::Error;
use crate::function::policy::Class;
use crate::function::{Tier, Value, ValueKind};
use crate::invalidation::Tick;
use crate::local::{Home, Record};
use crate::payload::{Payload, Unshareable};
use crate::store::{Effect, Grant, Settled, Settlement, Write};

/// When a load began.
#[derive(Clone, Copy)]
pub(super) struct Began {
    pub(super) tick: Tick,
    pub(super) at: Moment,
}

/// How a new value came about.
#[derive(Clone, Copy)]
pub(crate) struct Making {
    /// Its revision in the store, if it is to be shared.
    pub(crate) shared_as: Option<Revision>,
    /// Whether it replaces no other.
    pub(crate) is_first: bool,
    pub(crate) began: Tick,
}

/// One key during the fill.
struct Filling<'a> {
    lookup: &'a mut Lookup,
    grant: Option<Grant>,
    record: Record,
    write: Write,
}

/// Stores a value for each key that the call has loaded, in their order. It fails only if a
/// replacement's invalidation does.
pub(super) async fn fill(
    call: &mut Call,
    began: Began,
    values: impl IntoIterator<Item = Value>,
) -> Result<(), Error> {
    let Call { cache, lookups, .. } = call;
    // Whoever comes after this judges the value's age itself, since settling can take long.
    let ended = cache.tick();
    let mut fillings: SmallVec<[Filling<'_>; 1]> = SmallVec::new();
    for (lookup, value) in at(lookups, Next::Load).zip(values) {
        let kind = (cache.hooks().kind)(&*value);
        if lookup.role() == Role::Bystander || kind == ValueKind::Error {
            lookup.set_back(cache, began.tick, None);
            lookup.seat.end(Ending::Failed);
            (lookup.outcome, lookup.next) = (Some(Outcome::Loaded(value)), Next::Done);
            continue;
        }
        let grant =
            if let Some(SentClaim::Granted(grant)) = lookup.claim { Some(grant) } else { None };
        let (shared_as, is_first) =
            (grant.map(|it| it.revision), lookup.last_read.record.is_none());
        let making = Making { shared_as, is_first, began: began.tick };
        let (record, write) = wrap(cache, &lookup.target, value, making);
        fillings.push(Filling { lookup, grant, record, write });
    }

    let sent = cache.tick();
    let loads: SmallVec<[_; 1]> = fillings.iter().filter_map(Filling::settlement).collect();
    let mut answers = match cache.store() {
        Some(store) if !loads.is_empty() => store.settle(&loads).await.into_iter(),
        _ => SmallVec::new().into_iter(),
    };
    drop(loads);

    let mut replaced = Vec::new();
    for filling in &mut fillings {
        let settled = filling.grant.and_then(|_| answers.next()?.ok());
        let is_current = filling.keep(cache, settled, began, sent);
        let Filling { lookup, record, .. } = filling;
        cache.instance.setbacks.forget(lookup.target.key());
        lookup.share(
            Outcome::Loaded(record.value.clone()),
            if is_current { ended } else { began.tick },
        );
        if lookup.role() == Role::Replacement {
            replaced.push(lookup.target.at.change(Effect::KeepOnly(record.revision)));
        }
    }
    let announced = if replaced.is_empty() {
        Ok(())
    } else {
        Box::pin(scope::invalidate(&cache.engine, replaced)).await
    };
    if let Some(store) = cache.store() {
        let stored =
            fillings.iter().filter_map(|it| Some((&it.lookup.target.at, it.grant?.claim.view)));
        store.stored(&stored.collect::<SmallVec<[_; 1]>>());
    }
    announced
}

impl Filling<'_> {
    fn settlement(&self) -> Option<Settlement<'_>> {
        Some(Settlement {
            at: &self.lookup.target.at,
            grant: self.grant.as_ref()?,
            write: &self.write,
        })
    }

    /// Keeps a copy, if the store's answer to what was `sent` allows it. Says whether nothing has
    /// invalidated the load, so that calls which came while it ran can have its value too.
    fn keep(&mut self, cache: &Cache, settled: Option<Settled>, began: Began, sent: Tick) -> bool {
        let Self { lookup, grant, record, write } = self;
        if let (Some(_), Some(grant), Some(renewals)) = (settled, grant, &cache.engine.renewals) {
            renewals.remove(&grant.claim);
            lookup.claim = None;
        }
        match (settled, write) {
            (Some(Settled::Fenced), _) => return false,
            (Some(Settled::Outrun), Write::Fill { .. }) => return true,
            (Some(Settled::Accepted), Write::Fill { .. }) => {
                (record.as_of, record.home) = (sent, Home::Store);
            }
            (Some(Settled::Accepted), Write::Remove) => record.as_of = sent,
            // No other process's value takes the place of one that cannot be shared.
            (Some(Settled::Outrun), Write::Remove) | (None, _) => record.checked = began.at,
        }
        let target = &lookup.target;
        let freshness = cache.judge(target, record);
        cache.keep(target, (record, &freshness), || !lookup.seat.is_voided(record.as_of));
        lookup.last_read.record = Some(record.clone());

        // Without the store, only what this process has heard can outdate the value. That is not
        // enough under `tier = "redis"`, so there those who came during the load start another.
        settled.is_some()
            || cache.policy().tier != Tier::Redis
                && began.tick >= cache.flight_time(target).floor
                && !lookup.seat.is_voided(began.tick)
                && freshness.is_trusted()
    }
}

/// Gives a new value its lifetime, and its envelope if it can be shared.
pub(crate) fn wrap(
    cache: &Cache,
    target: &Target,
    value: Value,
    making: Making,
) -> (Record, Write) {
    let (policy, hooks) = (cache.policy(), cache.hooks());
    let is_null = (hooks.kind)(&*value) == ValueKind::Null;
    let class = if is_null { Class::Null } else { cache.class(target.key()) };
    let own_ttl = hooks.ttl_from.as_ref().map(|ttl_from| ttl_from(&*value));
    let ttl = match class {
        Class::Null => {
            policy.jittered(own_ttl.map_or(policy.null_ttl, |it| it.min(policy.null_ttl)))
        }
        Class::Pinned if making.is_first => policy.first_period(),
        Class::Pinned | Class::Ordinary => policy.jittered(own_ttl.unwrap_or(policy.ttl)),
    };
    let checked = cache.now();
    let born = checked - cache.engine.local.clock.lag();
    let fresh_until = if ttl.is_zero() { Moment::PAST } else { born + ttl };
    let revision = making.shared_as.unwrap_or_else(|| Revision(cache.engine.serial()));

    let (payload, encoded) = if is_null { (None, 0) } else { encode(cache, &value, making) };
    let write = if (is_null || payload.is_some()) && !ttl.is_zero() {
        let envelope =
            Envelope { payload, revision, born, fresh_until, provenance: Provenance::Load };
        let keep_for = envelope.keep_for(born, policy.grace(class).longest());
        Write::Fill { envelope, keep_for }
    } else {
        Write::Remove
    };
    let (weight, as_of, home) = (cache.weigh(&value, encoded), making.began, Home::Process);
    (Record { value, as_of, fresh_until, born, checked, revision, weight, class, home }, write)
}

/// The value's payload, if it is to be shared and can be, and its encoded size.
fn encode(cache: &Cache, value: &Value, making: Making) -> (Option<Payload>, usize) {
    let Some(codec) = cache.hooks().codec else { return (None, 0) };
    let payload = (codec.encode)(&**value);
    let encoded = payload.as_ref().map_or(0, |payload| payload.bytes.len());
    if making.shared_as.is_none() {
        return (None, encoded);
    }
    let survives = |payload: &Payload| {
        let decoded = (codec.decode)(&payload.bytes, payload.shape);
        decoded.is_some_and(|decoded| codec.same.is_none_or(|same| same(&**value, &*decoded)))
    };
    let cause = match payload {
        Ok(_) if encoded > cache.engine.config.max_value_bytes => {
            "it is larger than `max_value_bytes`"
        }
        Ok(payload) if survives(&payload) => return (Some(payload), encoded),
        Ok(_) | Err(Unshareable::ChangedBySerde) => "serde does not return it unchanged",
        Err(Unshareable::Unserializable) => "it cannot be serialized",
    };
    if cache.counters().unshared.raise() {
        let function = &*cache.function().name;
        tracing::error!(function, "a value stays in its process, because {cause}");
    }
    (None, encoded)
}
