//! Invalidating a process's copies by tag, without visiting them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Floor, Tick};
use crate::key::Key;

/// The floors of one value's tags. The box makes the pointer thin, which keeps every copy small.
#[derive(Clone, Default)]
pub(crate) struct Marks(Option<Arc<Box<[Arc<Floor>]>>>);

impl Marks {
    /// The highest of them.
    pub(crate) fn floor(&self) -> Tick {
        let Some(floors) = &self.0 else { return Tick::FIRST };
        floors.iter().map(|floor| floor.get()).max().unwrap_or(Tick::FIRST)
    }
}

/// A floor for each tag that a copy or a call carries now.
#[derive(Default)]
pub(crate) struct Tags {
    table: Mutex<Table>,
    highest: Floor,
}

#[derive(Default)]
struct Table {
    floors: foldhash::HashMap<Key, Weak<Floor>>,
    sweep_at: usize,
}

impl Tags {
    pub(crate) fn marks(&self, tags: &[Key]) -> Marks {
        if tags.is_empty() {
            return Marks::default();
        }
        let mut table = self.table.lock();
        if table.floors.len() >= table.sweep_at {
            table.floors.retain(|_, floor| floor.strong_count() > 0);
            table.sweep_at = 2 * table.floors.len() + 64;
        }
        let floors = tags.iter().map(|tag| {
            table.floors.get(tag).and_then(Weak::upgrade).unwrap_or_else(|| {
                let floor = Arc::default();
                table.floors.insert(tag.clone(), Arc::downgrade(&floor));
                floor
            })
        });
        Marks(Some(Arc::new(floors.collect())))
    }

    /// Outdates what carries `tag`, and says whether anything does.
    pub(crate) fn raise(&self, tag: &Key, to: Tick) -> bool {
        let floor = self.table.lock().floors.get(tag).and_then(Weak::upgrade);
        let Some(floor) = floor else { return false };
        floor.raise(to);
        self.highest.raise(to);
        true
    }

    /// Whether one of `marks` has invalidated a value as of this tick.
    #[inline]
    pub(crate) fn outdate(&self, marks: &Marks, as_of: Tick) -> bool {
        // A value that is later than every tag's floor spares a hit the way to its own.
        marks.0.is_some() && as_of < self.highest.get() && as_of < marks.floor()
    }
}
