//! How the rows of a batch function's output belong to its ids, and the errors where they do not.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::marker::PhantomData;

use super::output::{BatchOutput, Collection};
use crate::expansion::probe::{Returning, returning};

/// How the rows of `C` belong to ids of the type `K`.
pub trait Layout<K, C: Collection>: Copy + Send + Sync {
    fn with_id<T>(self, row: &C::Item, look: impl FnOnce(&K) -> T) -> T;
    fn add_row(row: C::Item, to: &mut Option<C::Value>);
    fn add_value(id: &K, value: C::Value, to: &mut C);
}

#[derive(Clone, Copy)]
pub struct ByKey;

impl<K: Clone, T, C: Collection<Value = T, Item = (K, T)>> Layout<K, C> for ByKey {
    fn with_id<Seen>(self, (id, _): &(K, T), look: impl FnOnce(&K) -> Seen) -> Seen {
        look(id)
    }

    fn add_row((_, value): (K, T), to: &mut Option<T>) {
        *to = Some(value);
    }

    #[inline]
    fn add_value(id: &K, value: T, to: &mut C) {
        to.extend([(id.clone(), value)]);
    }
}

impl<K, Row: Send + 'static> Layout<K, Vec<Row>> for fn(&Row) -> K {
    fn with_id<T>(self, row: &Row, look: impl FnOnce(&K) -> T) -> T {
        look(&self(row))
    }

    fn add_row(row: Row, to: &mut Option<Vec<Row>>) {
        to.get_or_insert_default().push(row);
    }

    #[inline]
    fn add_value(_: &K, rows: Vec<Row>, to: &mut Vec<Row>) {
        to.extend(rows);
    }
}

#[diagnostic::on_unimplemented(
    message = "`{R}` is not a map by the ids, which are `{K}`",
    label = "each value needs its id",
    note = "return a `HashMap` or a `BTreeMap` whose keys are the list's items, alone or in a `Result`; \
            for a `Vec` of rows, add `by`, as in `batch(ids, by = |row| row.id)`"
)]
pub trait MapOutput<K, R> {}

impl<K, T, S> MapOutput<K, HashMap<K, T, S>> for Listing<K, HashMap<K, T, S>> {}
impl<K, T> MapOutput<K, BTreeMap<K, T>> for Listing<K, BTreeMap<K, T>> {}
impl<K, T, S, E> MapOutput<K, Result<HashMap<K, T, S>, E>>
    for Listing<K, Result<HashMap<K, T, S>, E>>
{
}
impl<K, T, E> MapOutput<K, Result<BTreeMap<K, T>, E>> for Listing<K, Result<BTreeMap<K, T>, E>> {}

#[diagnostic::on_unimplemented(
    message = "`by` needs a `Vec` of rows, not `{R}`",
    label = "this must be a `Vec`, alone or in a `Result`",
    note = "a map has its ids already, and needs no `by`"
)]
pub trait ListOutput<R> {
    type Row;
}

impl<K, Row> ListOutput<Vec<Row>> for Listing<K, Vec<Row>> {
    type Row = Row;
}

impl<K, Row, E> ListOutput<Result<Vec<Row>, E>> for Listing<K, Result<Vec<Row>, E>> {
    type Row = Row;
}

/// A layout, with the types of the ids and of the output.
pub struct LayoutOf<L, K, R>(pub(super) L, PhantomData<fn(K) -> R>);

impl<L: Copy, K, R> Clone for LayoutOf<L, K, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L: Copy, K, R> Copy for LayoutOf<L, K, R> {}

impl<L, K, R: BatchOutput> LayoutOf<L, K, R> {
    /// Starts the description of the output for one id.
    #[must_use]
    pub fn returning(&self) -> Returning<R::One, 2> {
        _ = self;
        returning()
    }

    /// The output for an id that cannot exist.
    #[must_use]
    pub fn absent(&self) -> R::One {
        _ = self;
        R::one(None)
    }
}

type Listing<K, R> = LayoutOf<(), K, R>;

/// Starts the description of a batch function, whose ids are `K`.
#[must_use]
pub fn listing<K, R>() -> Listing<K, R> {
    LayoutOf((), PhantomData)
}

// With the bounds on the `impl`, a type that fails them is reported once. With them on
// `Self`, it is reported in the trait's words.

impl<K: Clone + Eq + Hash, R> Listing<K, R>
where
    Self: MapOutput<K, R>,
{
    #[must_use]
    pub fn by_key(self) -> LayoutOf<ByKey, K, R> {
        LayoutOf(ByKey, self.1)
    }
}

type By<K, R> = fn(&<Listing<K, R> as ListOutput<R>>::Row) -> K;

impl<K: Clone + Eq + Hash, R> Listing<K, R>
where
    Self: ListOutput<R>,
{
    #[must_use]
    pub fn by_row(self, by: By<K, R>) -> LayoutOf<By<K, R>, K, R> {
        LayoutOf(by, self.1)
    }
}
