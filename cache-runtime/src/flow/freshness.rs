//! What a value is good for at a given time: pure decisions, apart from clocks, locks and links.

use std::time::Duration;

use super::inputs::Quality;
use super::outcome::Hit;
use crate::clock::Moment;
use crate::function::Tier;
use crate::function::policy::{Class, Policy};
use crate::invalidation::Tick;
use crate::local::{Home, Record};

/// All besides the value and its function's policy that decides.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) now: Moment,
    /// Absent while no store answers. The process then has nothing better than its copies.
    pub(super) hearing: Option<Hearing>,
    pub(super) loads_in_background: bool,
    /// Whether the key's last refresh failed.
    pub(super) is_failing: bool,
    /// How long before the end of its freshness the value is reloaded.
    pub(super) lead: Duration,
}

/// How well the process hears invalidations.
#[derive(Clone, Copy)]
pub(super) struct Hearing {
    /// Values from before this tick may have missed one.
    pub(super) gap: Tick,
    /// When the last sign that they arrive stops counting.
    pub(super) until: Moment,
    /// How long such a sign counts. Reading a value from the store is one too.
    pub(super) lasts: Duration,
}

/// A value's deadlines, beside the time at which they were worked out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Freshness {
    now: Moment,
    stale_at: Moment,
    reload_at: Moment,
    due_at: Moment,
    servable_until: Moment,
    stands_in_until: Moment,
    recheck_at: Moment,
    trusted_until: Moment,
}

impl Freshness {
    pub(super) fn of<V>(record: &Record<V>, policy: &Policy, conditions: Conditions) -> Self {
        let Conditions { now, hearing, loads_in_background, is_failing, lead } = conditions;
        let grace = policy.grace(record.class);
        let max_stale =
            if is_failing { grace.max_stale.min(grace.stale_if_error) } else { grace.max_stale };

        let is_checkable = record.home == Home::Store && policy.tier == Tier::Both;
        let recheck_at = if is_checkable { record.checked + policy.max_age } else { Moment::NEVER };
        // In the background the check comes a fifth early, so that no call waits for it.
        let early_check = match hearing {
            Some(_) if is_checkable && loads_in_background => {
                record.checked + policy.max_age / 5 * 4
            }
            _ => Moment::NEVER,
        };
        let trusted_until = match hearing {
            None => Moment::NEVER,
            Some(hearing) if record.as_of < hearing.gap => Moment::PAST,
            Some(hearing) => hearing.until.max(record.checked + hearing.lasts).min(recheck_at),
        };

        let reload_at = record.fresh_until - lead;
        Self {
            now,
            stale_at: if record.class == Class::Pinned {
                Moment::NEVER
            } else {
                record.fresh_until
            },
            reload_at,
            due_at: reload_at.min(early_check),
            servable_until: record.fresh_until + max_stale,
            stands_in_until: record.fresh_until + grace.stale_if_error,
            recheck_at,
            trusted_until,
        }
    }

    /// Whether a copy can be used without asking the store.
    pub(super) fn is_trusted(&self) -> bool {
        self.now < self.trusted_until
    }

    /// Whether callers get it without waiting for a load.
    pub(super) fn is_servable(&self) -> bool {
        self.now < self.servable_until
    }

    pub(super) fn is_stale(&self) -> bool {
        self.now >= self.stale_at
    }

    /// Whether a refresh should start, to load the value again or to check it.
    pub(super) fn is_due(&self) -> bool {
        self.now >= self.due_at
    }

    /// Whether a check is not enough, and it should be loaded again.
    pub(super) fn needs_reload(&self) -> bool {
        self.now >= self.reload_at
    }

    /// Whether it may answer for a failed or refused load.
    pub(super) fn can_stand_in(&self) -> bool {
        self.now < self.stands_in_until
    }

    /// How a call counts that it answers from `source`.
    pub(super) fn hit(&self, source: Hit) -> Hit {
        if self.is_stale() { Hit::Stale } else { source }
    }

    /// What it is to a load that uses it.
    pub(super) fn quality(&self) -> Quality {
        if self.is_stale() { Quality::Makeshift } else { Quality::Sound }
    }

    /// Until when hits may take it without a look at anything else: until it is due, or until
    /// `refresh_put_off` if that is later.
    pub(super) fn quiet_until(&self, refresh_put_off: Moment) -> Moment {
        self.due_at.max(refresh_put_off).min(self.servable_until).min(self.recheck_at)
    }
}
