//! Invalidating a process's copies by tag, without visiting them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::order::{Floor, Tick};
use crate::key::Key;

/// The floors of one value's tags. The box makes the pointer thin, which keeps every copy small.
#[derive(Clone, Default)]
pub(crate) struct TagFloors(Option<Arc<Box<[Arc<Floor>]>>>);

impl TagFloors {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Floor> {
        self.0.iter().flat_map(|floors| floors.iter()).map(|floor| &**floor)
    }

    pub(crate) fn highest(&self) -> Tick {
        let Some(floors) = &self.0 else { return Tick::FIRST };
        floors.iter().map(|floor| floor.get()).max().unwrap_or(Tick::FIRST)
    }
}

/// A floor for each tag that a copy or a call carries now.
#[derive(Default)]
pub(crate) struct Tags {
    table: Mutex<Floors>,
    highest: Floor,
}

#[derive(Default)]
struct Floors {
    floors: foldhash::HashMap<Key, Weak<Floor>>,
    sweep_at: usize,
}

impl Tags {
    pub(crate) fn floors(&self, tags: &[Key]) -> TagFloors {
        if tags.is_empty() {
            return TagFloors::default();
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
        TagFloors(Some(Arc::new(floors.collect())))
    }

    /// Outdates what carries `tag`.
    pub(crate) fn raise(&self, tag: &Key, to: Tick) {
        let floor = self.table.lock().floors.get(tag).and_then(Weak::upgrade);
        if let Some(floor) = floor {
            // First, so that whoever the tag's floor wakes finds no hit either.
            self.highest.raise(to);
            floor.raise(to);
        }
    }

    /// Whether one of `floors` has invalidated a value as of this tick.
    #[inline]
    pub(crate) fn outdate(&self, floors: &TagFloors, as_of: Tick) -> bool {
        // A value that is later than every tag's floor spares a hit the way to its own.
        floors.0.is_some() && as_of < self.highest.get() && as_of < floors.highest()
    }
}
