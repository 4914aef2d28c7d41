//! The map of one instantiation's copies. It is compiled for each type of value, so that a key, its
//! copy and its value are one allocation.

use std::any::Any;
use std::hash::BuildHasherDefault;
use std::sync::Arc;

use papaya::{HashMap, LocalGuard, ResizeMode};
use seize::Collector;

use super::copy::LocalCopy;
use super::index::{Prehashed, Sought, Stored, Ticket};
use crate::function::{AnyValue, Value, typed};
use crate::keeper;

pub(crate) type NewTable = fn(Arc<Collector>) -> Box<dyn Table>;

pub(crate) fn new_table<V: Clone + Send + Sync + 'static>(
    collector: Arc<Collector>,
) -> Box<dyn Table> {
    let map =
        HashMap::builder().hasher(BuildHasherDefault::new()).resize_mode(ResizeMode::Blocking);
    Box::new(TypedTable::<V>(map.shared_collector(collector).build()))
}

/// Puts a key and its copy into the table, with a value that is ready for them.
pub(super) type Put<'a> = &'a mut dyn FnMut(Stored, LocalCopy);

/// A copy in a table.
#[derive(Clone, Copy)]
pub(crate) struct Found<'g> {
    pub(super) ticket: Ticket,
    pub(crate) copy: &'g LocalCopy,
    value: &'g dyn Share,
}

impl Found<'_> {
    /// A clone of the value.
    pub(crate) fn value(&self) -> Value {
        self.value.share()
    }
}

/// A [`TypedTable`], to code that does not know its type.
pub(crate) trait Table: Any + Send + Sync {
    fn find<'g>(&self, key: Sought<'_>, guard: &'g LocalGuard<'_>) -> Option<Found<'g>>;
    fn at<'g>(&self, ticket: Ticket, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy>;
    fn remove<'g>(&self, ticket: Ticket, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy>;
    fn for_each(&self, guard: &LocalGuard<'_>, visit: &mut dyn FnMut(Ticket, &LocalCopy));
    fn reserve(&self, more: usize, guard: &LocalGuard<'_>);

    /// Clones `value` for `insert` to put in. So no code of the user's runs under its locks.
    fn offer(&self, value: &AnyValue, guard: &LocalGuard<'_>, insert: &mut dyn FnMut(Put<'_>));
}

struct TypedTable<V: Send + 'static>(HashMap<Stored, Kept<V>, BuildHasherDefault<Prehashed>>);

impl dyn Table {
    /// A clone of the key's value, if `may_take` says so of its copy and the thread's number. The
    /// copy may be marked as removed. It takes no lock and writes to no shared memory.
    #[inline]
    pub(crate) fn take<V: Clone + Send + Sync + 'static>(
        &self,
        key: &Sought<'_>,
        may_take: impl FnOnce(&LocalCopy, usize) -> bool,
    ) -> Option<V> {
        let TypedTable::<V>(map) = (self as &dyn Any).downcast_ref()?;
        let guard = map.guard();
        let Kept { copy, value } = map.get(key, &guard)?;
        if may_take(copy, papaya::Guard::thread_id(&guard)) { value.0.clone() } else { None }
    }
}

impl<V: Clone + Send + Sync> Table for TypedTable<V> {
    fn find<'g>(&self, key: Sought<'_>, guard: &'g LocalGuard<'_>) -> Option<Found<'g>> {
        let (stored, Kept { copy, value }) = self.0.get_key_value(&key, guard)?;
        Some(Found { ticket: stored.ticket(), copy, value })
    }

    fn at<'g>(&self, ticket: Ticket, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy> {
        self.0.get(&ticket, guard).map(|kept| &kept.copy)
    }

    fn remove<'g>(&self, ticket: Ticket, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy> {
        self.0.remove(&ticket, guard).map(|kept| &kept.copy)
    }

    fn for_each(&self, guard: &LocalGuard<'_>, visit: &mut dyn FnMut(Ticket, &LocalCopy)) {
        self.0.iter(guard).for_each(|(stored, kept)| visit(stored.ticket(), &kept.copy));
    }

    fn reserve(&self, more: usize, guard: &LocalGuard<'_>) {
        self.0.reserve(more, guard);
    }

    fn offer(&self, value: &AnyValue, guard: &LocalGuard<'_>, insert: &mut dyn FnMut(Put<'_>)) {
        let mut clone = Some(typed::<V>(value).clone());
        insert(&mut |key, copy| {
            _ = self.0.insert(key, Kept { value: Discarding(clone.take()), copy }, guard);
        });
    }
}

/// What a hit reads comes first, next to the key.
#[repr(C)]
struct Kept<V: Send + 'static> {
    value: Discarding<V>,
    copy: LocalCopy,
}

/// A value in a table. It is there until it is dropped.
struct Discarding<V: Send + 'static>(Option<V>);

trait Share {
    fn share(&self) -> Value;
}

impl<V: Clone + Send + Sync> Share for Discarding<V> {
    fn share(&self) -> Value {
        Arc::new(self.0.clone().expect("it has not been dropped"))
    }
}

impl<V: Send> Drop for Discarding<V> {
    /// The map frees removed copies on whichever thread uses it next.
    fn drop(&mut self) {
        if std::mem::needs_drop::<V>() {
            keeper::discard(self.0.take());
        }
    }
}
