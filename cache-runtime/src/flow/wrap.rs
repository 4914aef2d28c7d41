//! Gives a new value its lifetime, and its envelope if it can be shared.

use std::time::Duration;

use super::cache::{Cache, Target};
use super::inputs::{Basis, Quality};
use crate::clock::Moment;
use crate::envelope::{Envelope, Makeshift, Provenance, Revision};
use crate::function::policy::{Class, Draw};
use crate::function::{Value, ValueKind};
use crate::invalidation::Tick;
use crate::local::{Home, Record};
use crate::payload::{Payload, Sizes, Unshareable};
use crate::store::Write;

/// How a new value came about.
pub(crate) struct Making<'a> {
    /// Its revision in the store, if it is to be shared.
    pub(crate) shared_as: Option<Revision>,
    pub(crate) replaces: Option<&'a Record>,
    pub(crate) basis: &'a Basis,
    pub(crate) began: Tick,
    pub(crate) draw: Draw,
}

pub(crate) fn wrap(
    cache: &Cache,
    target: &Target,
    value: Value,
    making: &Making<'_>,
) -> (Record, Write) {
    let is_null = (cache.hooks().kind)(&*value) == ValueKind::Null;
    let class = if is_null { Class::Null } else { cache.class(target.key()) };
    let makeshift = (making.basis.quality == Quality::Makeshift)
        .then(|| Makeshift::after(making.replaces.and_then(|record| record.makeshift)));
    let ttl =
        ttl(cache, &value, class, making).min(makeshift.map_or(Duration::MAX, Makeshift::ttl));
    let checked = cache.now();
    let born = checked - cache.engine.local.clock.lag();
    let fresh_until = if ttl.is_zero() { Moment::PAST } else { born + ttl };
    let revision = making.shared_as.unwrap_or_else(|| Revision(cache.engine.serial()));

    let sealed = making.shared_as.filter(|_| !ttl.is_zero()).and_then(|_| {
        seal(cache, (!is_null).then_some(&value), making).inspect_err(|why| report(cache, why)).ok()
    });
    let write = sealed.map_or(Write::Remove, |payload| {
        let envelope = Envelope {
            payload,
            dependencies: None,
            revision,
            born,
            fresh_until,
            author: cache.engine.process.into(),
            makeshift,
            provenance: Provenance::Load,
        };
        let keep_for = envelope.keep_for(born, cache.policy().grace(class).longest());
        Write::Fill { envelope, keep_for }
    });
    let record = Record {
        value,
        dependencies: making.basis.dependencies.clone(),
        as_of: making.began,
        fresh_until,
        born,
        checked,
        revision,
        class,
        makeshift,
        home: Home::Process,
    };
    (record, write)
}

fn ttl(cache: &Cache, value: &Value, class: Class, making: &Making<'_>) -> Duration {
    let (policy, draw) = (cache.policy(), making.draw);
    let own = cache.hooks().ttl_from.as_ref().map(|ttl_from| ttl_from(&**value));
    match class {
        Class::Null => {
            policy.jittered(own.map_or(policy.null_ttl, |it| it.min(policy.null_ttl)), draw)
        }
        Class::Pinned if making.replaces.is_none() => policy.first_period(draw),
        Class::Pinned | Class::Ordinary => policy.jittered(own.unwrap_or(policy.ttl), draw),
    }
}

/// The payload to store. `None` has none.
fn seal(
    cache: &Cache,
    value: Option<&Value>,
    making: &Making<'_>,
) -> Result<Option<Payload>, Unshareable> {
    if making.basis.dependencies.are_too_many() {
        return Err(Unshareable::TooManyDependencies);
    }
    let config = &cache.engine.config;
    let sizes = Sizes { most: config.max_value_bytes, compress_above: config.compress_above };
    let sealing = cache.hooks().codec.as_ref().zip(value);
    sealing.map(|(codec, value)| codec.seal(&**value, sizes)).transpose()
}

fn report(cache: &Cache, why: &Unshareable) {
    if cache.counters().unshared.raise() {
        let (function, value_type) = (&*cache.function().name, cache.hooks().value_type);
        tracing::error!(function, value_type, "a value stays in its process, because {why}");
    }
}
