//! Turning a loaded value into an envelope and a copy.

use super::lease::Load;
use super::run::Run;
use super::site::Site;
use crate::clock::Moment;
use crate::envelope::{Envelope, Revision, Source};
use crate::function::policy::Class;
use crate::function::{Kind, Tier, Value};
use crate::local::{Home, Known, Tick};
use crate::payload::{Payload, Unshareable};
use crate::store::{Settled, Write};

/// How a new value came about.
#[derive(Clone, Copy)]
pub(super) struct Filling {
    /// Its revision in the store, if it is to be shared.
    pub(super) shared_as: Option<Revision>,
    /// Whether it replaces no other.
    pub(super) is_first: bool,
    pub(super) began: Tick,
}

impl Site {
    /// Gives a new value its lifetime, and its envelope if it can be shared.
    pub(super) fn wrap(&self, value: Value, kind: Kind, filling: Filling) -> (Known, Write) {
        let policy = self.policy();
        let class = if kind == Kind::Null { Class::Null } else { self.class_of_value() };
        let own_ttl = self.cache.hooks.ttl_from.as_ref().map(|ttl_from| ttl_from(&*value));
        let ttl = match class {
            Class::Null => {
                policy.jittered(own_ttl.map_or(policy.null_ttl, |it| it.min(policy.null_ttl)))
            }
            Class::Pinned if filling.is_first => policy.first_period(),
            Class::Pinned | Class::Ordinary => policy.jittered(own_ttl.unwrap_or(policy.ttl)),
        };
        let now = self.now();
        let born = now - self.engine.caches.clock.lag();
        let fresh_until = if ttl.is_zero() { Moment::PAST } else { born + ttl };
        let (payload, encoded) = match class {
            Class::Null => (Some(None), 0),
            Class::Pinned | Class::Ordinary => {
                let (payload, encoded) = self.encode(&value, filling);
                (payload.map(Some), encoded)
            }
        };
        let revision = filling.shared_as.unwrap_or_else(|| self.engine.own_revision());
        let write = match payload {
            Some(payload) if !ttl.is_zero() => {
                let envelope =
                    Envelope { payload, revision, born, fresh_until, source: Source::Load };
                let keep_for = envelope.keep_for(born, policy.grace(class).longest());
                Write::Fill { envelope, keep_for }
            }
            _ => Write::Remove,
        };
        let weight = self.weigh(&value, encoded);
        let (as_of, home) = (filling.began, Home::Process);
        (
            Known { value, revision, born, fresh_until, checked: now, as_of, weight, class, home },
            write,
        )
    }

    /// The value's payload, if it is to be shared and can be, and its encoded size.
    fn encode(&self, value: &Value, filling: Filling) -> (Option<Payload>, usize) {
        let Some(codec) = self.cache.hooks.codec else { return (None, 0) };
        let payload = (codec.encode)(&**value);
        let encoded = payload.as_ref().map_or(0, |payload| payload.bytes.len());
        if filling.shared_as.is_none() {
            return (None, encoded);
        }
        let survives = |payload: &Payload| {
            let decoded = (codec.decode)(&payload.bytes, payload.shape);
            decoded.is_some_and(|decoded| codec.same.is_none_or(|same| same(&**value, &*decoded)))
        };
        let cause = match payload {
            Ok(_) if encoded > self.engine.config.max_value_bytes => {
                "it is larger than `max_value_bytes`"
            }
            Ok(payload) if survives(&payload) => return (Some(payload), encoded),
            Ok(_) | Err(Unshareable::ChangedBySerde) => "serde does not return it unchanged",
            Err(Unshareable::Unserializable) => "it cannot be serialized",
        };
        if self.counters().unshared.raise() {
            let function = &*self.family().name;
            tracing::error!(function, "a value stays in its process, because {cause}");
        }
        (None, encoded)
    }
}

impl Load {
    pub(super) fn filling(&self, run: &Run) -> Filling {
        let shared_as = self.grant.as_ref().map(|(grant, _)| grant.revision);
        Filling { shared_as, is_first: run.last_seen.is_none(), began: self.began }
    }

    /// Writes to the store and the process. Says whether nothing has invalidated the load, so that
    /// calls which came while it ran can have its value too.
    pub(super) async fn settle(&mut self, run: &Run, known: &mut Known, write: Write) -> bool {
        let site = &*self.site;
        let ended_at = std::mem::replace(&mut known.checked, self.began_at);
        if let (Some(store), Some((grant, renewal))) = (site.store(), self.grant.take()) {
            let is_shared = matches!(write, Write::Fill { .. });
            let sent = site.tick();
            if let Ok(settled) = store.settle(&site.address, &grant, write).await {
                renewal.close();
                match settled {
                    Settled::Accepted => {
                        (known.as_of, known.checked) = (sent, ended_at);
                        known.home = if is_shared { Home::Store } else { Home::Process };
                        run.adopt(known);
                        return true;
                    }
                    Settled::Outrun => return true,
                    Settled::Fenced => return false,
                }
            }
        }

        // Without the store, only what this process has heard can outdate the value. That is not
        // enough under `tier = "redis"`, so there those who came during the load start another.
        run.adopt(known);
        site.policy().tier != Tier::Redis
            && self.began >= site.moment().floor
            && run.seat.unless_voided(self.began, || ()).is_some()
            && site.trusts(known)
    }
}
