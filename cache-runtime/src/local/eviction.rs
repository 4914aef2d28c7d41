//! Which copy to evict: S3-FIFO, whose hits only set a counter and so need no lock.
//!
//! A new key waits in a short queue and is evicted from there unless it is called again, so a scan
//! cannot flush the main queue. A key that comes back soon after that skips the short queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering};

use super::Ticket;

/// The short queue holds one copy in this many.
const SHORT_SHARE: usize = 10;
const MOST_USES: u8 = 3;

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

    fn spend(&self) -> bool {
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

/// Queues of tickets. A ticket whose copy has been removed stays until its turn or a sweep.
#[derive(Default)]
pub(super) struct Queues {
    short: VecDeque<Ticket>,
    main: VecDeque<Ticket>,
    /// Fingerprints of keys that left lately. A newer one overwrites an older in the same place.
    ghosts: Vec<u16>,
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.short.len() + self.main.len()
    }

    pub(super) fn push(&mut self, ticket: Ticket) {
        let returning = self.ghost(ticket).is_some_and(|ghost| *ghost == fingerprint(ticket));
        if returning { self.main.push_back(ticket) } else { self.short.push_back(ticket) }
    }

    /// Notes that a key has left, in case it comes back.
    pub(super) fn remember(&mut self, ticket: Ticket) {
        if self.ghosts.len() * 2 < self.len() {
            self.ghosts = vec![0; self.len()];
        }
        if let Some(ghost) = self.ghost(ticket) {
            *ghost = fingerprint(ticket);
        }
    }

    /// Takes the ticket of the copy to evict. `uses` gives `None` for a ticket without a copy.
    pub(super) fn victim<'a>(
        &mut self,
        uses: impl Fn(Ticket) -> Option<&'a Uses>,
    ) -> Option<Ticket> {
        // Readers raise the counts meanwhile, so the second chances need an end.
        let mut chances = self.len() * usize::from(MOST_USES);
        loop {
            let from_short = self.short.len() * SHORT_SHARE >= self.len() && self.short.len() > 1;
            let queue =
                if from_short || self.main.is_empty() { &mut self.short } else { &mut self.main };
            let ticket = queue.pop_front()?;
            match uses(ticket) {
                Some(uses) if chances > 0 && uses.spend() => self.main.push_back(ticket),
                Some(_) => {
                    // Were the main queue's victims let straight back in, a loop over more keys
                    // than fit would evict each just before its next use.
                    if from_short {
                        self.remember(ticket);
                    }
                    return Some(ticket);
                }
                None => {}
            }
            chances = chances.saturating_sub(1);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Ticket) -> bool) {
        self.short.retain(&keep);
        self.main.retain(&keep);
    }

    fn ghost(&mut self, ticket: Ticket) -> Option<&mut u16> {
        let place = ((ticket.hash() & 0xffff_ffff) * self.ghosts.len() as u64) >> 32;
        self.ghosts.get_mut(usize::try_from(place).ok()?)
    }
}

/// Never zero, and made of bits that do not choose its place.
fn fingerprint(ticket: Ticket) -> u16 {
    let [high, _, _, low, ..] = ticket.hash().to_be_bytes();
    u16::from_be_bytes([high, low]).max(1)
}
