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
        self.floors().map(Floor::get).max().unwrap_or(Tick::FIRST)
    }

    /// Whether a value as of this tick has been invalidated by a tag.
    #[inline]
    pub(crate) fn outdate(&self, as_of: Tick) -> bool {
        self.0.is_some() && self.floors().any(|floor| as_of < floor.get())
    }

    #[inline]
    fn floors(&self) -> impl Iterator<Item = &Floor> {
        self.0.as_deref().map_or(&[][..], |floors| floors).iter().map(|floor| &**floor)
    }
}

/// A floor for each tag that a copy or a call carries now.
#[derive(Default)]
pub(crate) struct Tags(Mutex<Table>);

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
        let mut table = self.0.lock();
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
        let floor = self.0.lock().floors.get(tag).and_then(Weak::upgrade);
        floor.map(|floor| floor.raise(to)).is_some()
    }
}
