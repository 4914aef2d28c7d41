//! Offers to an in-memory fleet, under the rules of `offer.lua`.

use super::offer::Offer;
use crate::envelope::Envelope;
use crate::store::memory::MemoryStore;
use crate::store::{Each, Field};

pub(super) async fn offer(offers: &[&Offer], memory: &MemoryStore) -> Each<bool> {
    memory
        .run(offers, |data, Offer { at, envelope, .. }, now| {
            let (stamp, revision) = (data.stamp(at), data.next_revision());
            let (_, fields) = data.entry(at, Field::Main);
            let is_fresh =
                fields.value.as_ref().is_some_and(|(it, of)| *of == stamp && it.fresh_until > now);
            let is_free = !is_fresh && fields.holder(stamp, now).is_none();
            if is_free {
                fields.revision = Some(revision);
                fields.value = Some((Envelope { revision, ..envelope.clone() }, stamp));
            }
            is_free
        })
        .await
}
