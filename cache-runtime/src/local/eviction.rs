//! Which copy to evict: S3-FIFO, whose hits only set a counter and so need no lock.
//!
//! A new key waits in a short queue and is evicted from there unless it is called again, so a scan
//! cannot flush the main queue. A key that comes back soon after that may skip the short queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering};

use super::index::Ticket;

/// The short queue holds one part in this many, by weight.
const SHORT_SHARE: usize = 10;
const MOST_USES: u8 = 3;
/// Bytes. Weights only divide the queues, so they may be rough.
const UNIT: usize = 64;

/// How often a copy has been used since eviction last looked at it.
#[derive(Default)]
pub(super) struct Uses(AtomicU8);

impl Uses {
    /// A busy key stays at the top, so its hits write nothing.
    #[inline]
    pub(super) fn raise(&self) {
        let uses = self.0.load(Ordering::Relaxed);
        if uses < MOST_USES {
            self.0.store(uses + 1, Ordering::Relaxed);
        }
    }

    pub(super) fn spend(&self) -> bool {
        let uses = self.0.load(Ordering::Relaxed);
        self.0.store(uses.saturating_sub(1), Ordering::Relaxed);
        uses > 0
    }
}

impl Clone for Uses {
    fn clone(&self) -> Self {
        Self(AtomicU8::new(self.0.load(Ordering::Relaxed)))
    }
}

/// A copy's place in a queue.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) ticket: Ticket,
    /// Whose copy it is.
    pub(super) member: u32,
    /// In [`UNIT`]s, as it was when the key came.
    weight: u16,
}

impl Place {
    pub(super) fn new(ticket: Ticket, member: u32, weight: usize) -> Self {
        Self { ticket, member, weight: weight.div_ceil(UNIT).try_into().unwrap_or(u16::MAX) }
    }

    /// For a limit on the number of copies.
    pub(super) fn counted(self) -> Self {
        Self { weight: 1, ..self }
    }
}

#[derive(Default)]
struct Queue {
    places: VecDeque<Place>,
    weight: usize,
}

impl Queue {
    fn push(&mut self, place: Place) {
        self.weight += usize::from(place.weight);
        self.places.push_back(place);
    }

    fn pop(&mut self) -> Option<Place> {
        self.places.pop_front().inspect(|place| self.weight -= usize::from(place.weight))
    }

    fn retain(&mut self, keep: impl Fn(Place) -> bool) {
        self.places.retain(|place| keep(*place));
        self.places.shrink_to(2 * self.places.len());
        self.weight = self.places.iter().map(|place| usize::from(place.weight)).sum();
    }
}

/// The place of a copy that has gone stays until its turn, or until the queues are tidied.
#[derive(Default)]
pub(super) struct Queues {
    short: Queue,
    main: Queue,
    /// Fingerprints of keys that left lately. A newer one overwrites an older in the same place.
    ghosts: Vec<u16>,
}

impl Queues {
    fn len(&self) -> usize {
        self.short.places.len() + self.main.places.len()
    }

    /// `spend_use` gives `None` for a place without a copy.
    pub(super) fn push(&mut self, place: Place, spend_use: impl Fn(Place) -> Option<bool>) {
        let returning = self.is_ghost(place.ticket);
        // It displaces no copy that is in use too, or a loop over more keys than fit would evict
        // each just before its next use.
        let is_in_use = |oldest: &Place| spend_use(*oldest) == Some(true);
        if !returning {
            self.short.push(place);
        } else if self.main.places.front().is_some_and(is_in_use) {
            self.main.places.rotate_left(1);
            self.short.push(place);
        } else {
            self.main.push(place);
        }
    }

    /// Whether the key has been here or been turned away lately. If not, it is remembered.
    pub(super) fn has_seen(&mut self, ticket: Ticket) -> bool {
        let is_known = self.is_ghost(ticket);
        self.remember(ticket);
        is_known
    }

    fn is_ghost(&mut self, ticket: Ticket) -> bool {
        self.ghost(ticket).is_some_and(|ghost| *ghost == fingerprint(ticket))
    }

    /// Notes that a key has left, in case it comes back.
    fn remember(&mut self, ticket: Ticket) {
        if self.ghosts.len() * 2 < self.len() {
            self.ghosts = vec![0; self.len()];
        }
        if let Some(ghost) = self.ghost(ticket) {
            *ghost = fingerprint(ticket);
        }
    }

    /// Takes the place of the copy to evict.
    pub(super) fn victim(&mut self, spend_use: impl Fn(Place) -> Option<bool>) -> Option<Place> {
        // Readers raise the counts meanwhile, so the second chances need an end.
        let mut chances = self.len() * usize::from(MOST_USES);
        loop {
            let is_short_full =
                self.short.weight * SHORT_SHARE >= self.short.weight + self.main.weight;
            let from_short = is_short_full && self.short.places.len() > 1;
            let queue = if from_short || self.main.places.is_empty() {
                &mut self.short
            } else {
                &mut self.main
            };
            let place = queue.pop()?;
            match spend_use(place) {
                Some(true) if chances > 0 => self.main.push(place),
                Some(_) => {
                    // The main queue's victims have had their chances.
                    if from_short {
                        self.remember(place.ticket);
                    }
                    return Some(place);
                }
                None => {}
            }
            chances = chances.saturating_sub(1);
        }
    }

    /// Drops the places without a copy, once there are many more places than `copies`.
    pub(super) fn tidy(&mut self, copies: usize, has_copy: impl Fn(Place) -> bool) {
        if self.len() > copies + copies / 2 + 16 {
            self.short.retain(&has_copy);
            self.main.retain(&has_copy);
        }
    }

    fn ghost(&mut self, ticket: Ticket) -> Option<&mut u16> {
        let place = (u64::from(ticket.hash()) * self.ghosts.len() as u64) >> 32;
        self.ghosts.get_mut(usize::try_from(place).ok()?)
    }
}

/// Never zero, and made of the bits that least choose its place.
fn fingerprint(ticket: Ticket) -> u16 {
    let [.., high, low] = ticket.hash().to_be_bytes();
    u16::from_be_bytes([high, low]).max(1)
}
