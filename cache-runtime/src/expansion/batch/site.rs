//! One instantiation of a batch function, as its generated code uses it.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use futures_util::FutureExt;

use super::call::BatchCall;
use super::layout::{Layout, LayoutOf};
use super::output::{BatchOutput, Collection, ValueOf};
use crate::expansion::bounds::{Reusable, SendableId};
use crate::expansion::owned::OwnedBody;
use crate::expansion::site::{Local, Purpose, Site, Unbound};
use crate::expansion::typing::Typing;
use crate::flow::{Failure, Made, OwnedId, Progress, Values};
use crate::function::{AnyValue, Function, OWN_TYPE, typed};
use crate::guard::Rejected;
use crate::key::{Exposure, Identity, Key, Parts};

/// The types of a batch function, which spares other code their bounds.
pub trait Batching: Copy + Send + Sync {
    type Id: Clone + Eq + Hash;
    type Output: BatchOutput;
    type Typing: Typing<Output = One<Self>>;
    type Layout: Layout<Self::Id, Rows<Self>>;

    fn typing(self) -> Self::Typing;
    fn layout(self) -> Self::Layout;
    /// Absent where no other task needs the ids, which then need not be `Send`.
    fn erasure(self) -> Option<Erasure<Self::Id>>;
}

pub type One<B> = <<B as Batching>::Output as BatchOutput>::One;
pub type Rows<B> = <<B as Batching>::Output as BatchOutput>::Rows;
type Unasked<B> = Option<Rows<B>>;
/// What process memory has for one id.
pub type Found<B> = Local<One<B>, Unbound<<B as Batching>::Typing>>;

pub struct Erasure<K> {
    erase: fn(&K) -> Box<AnyValue>,
    restore: fn(&AnyValue) -> K,
}

impl<K> Erasure<K> {
    pub(super) fn erase(&self, id: &K, group: Option<Key>) -> Arc<OwnedId> {
        Arc::new(OwnedId { id: (self.erase)(id), group })
    }

    pub(super) fn restore(&self, id: &OwnedId) -> K {
        (self.restore)(&*id.id)
    }
}

/// For ids that stay in their caller's task.
#[must_use]
pub fn keeping_ids<K>() -> Option<Erasure<K>> {
    None
}

/// For `gather` and the background strategies.
#[must_use]
pub fn sending_ids<K: SendableId + Clone>() -> Option<Erasure<K>> {
    Some(Erasure { erase: |id| Box::new(id.clone()), restore: |id| typed::<K>(id).clone() })
}

/// `K` is an id, and `R` the function's output.
struct Types<Y, K, R, L> {
    typing: Y,
    layout: LayoutOf<L, K, R>,
    erasure: fn() -> Option<Erasure<K>>,
}

impl<Y: Copy, K, R, L: Copy> Clone for Types<Y, K, R, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Y: Copy, K, R, L: Copy> Copy for Types<Y, K, R, L> {}

impl<Y, K, R, L> Batching for Types<Y, K, R, L>
where
    Y: Typing,
    K: Clone + Eq + Hash,
    R: BatchOutput<One = Y::Output>,
    L: Layout<K, R::Rows>,
{
    type Id = K;
    type Output = R;
    type Typing = Y;
    type Layout = L;

    fn typing(self) -> Y {
        self.typing
    }

    fn layout(self) -> L {
        self.layout.0
    }

    fn erasure(self) -> Option<Erasure<K>> {
        (self.erasure)()
    }
}

#[derive(Clone, Copy)]
pub struct BatchSite<B> {
    function: &'static Function,
    pub(super) batching: B,
}

impl<Y: Typing, I> Site<Y, I> {
    /// The type is opaque so that the compiler need not prove its bounds again to see whether a
    /// future is `Send`, which it cannot for an error such as `Box<dyn Error>`.
    #[inline]
    pub fn batch<K: Clone + Eq + Hash, R: BatchOutput<One = Y::Output>, L: Layout<K, R::Rows>>(
        self,
        layout: LayoutOf<L, K, R>,
        erasure: fn() -> Option<Erasure<K>>,
    ) -> BatchSite<impl Batching<Id = K, Output = R, Typing = Y> + use<Y, I, K, R, L>> {
        BatchSite {
            function: self.function,
            batching: Types { typing: self.typing, layout, erasure },
        }
    }
}

impl<B: Batching> BatchSite<B> {
    /// Answers from process memory, or begins a call on the current runtime.
    #[inline]
    pub fn look_up(
        self,
        ids: &[B::Id],
        group: impl FnOnce() -> Option<Key>,
        look_up: impl Fn(&B::Id, Purpose) -> Found<B>,
    ) -> Local<B::Output, BatchCall<B>> {
        look_up_all(self.batching, ids, group, look_up)
    }

    /// The body with its owned arguments, for a background strategy.
    pub fn loader<A: 'static, F>(
        self,
        arguments: A,
        body: fn(A, Vec<B::Id>) -> F,
    ) -> OwnedBody<A, B::Id>
    where
        F: Future<Output = B::Output> + Send + 'static,
        B: Batching<Id: SendableId, Output: BatchOutput<Rows: Send, One: Send>> + 'static,
    {
        let batching = self.batching;
        let erase = move |ids: &[B::Id], output| match take_apart(batching, ids, output) {
            Ok((values, unasked)) => {
                Ok(Made { values, unasked: unasked.map(|it| Box::new(it) as _) })
            }
            Err((error, failure)) => Err((Box::new(error) as _, failure)),
        };
        let load = move |arguments, ids: &[Arc<OwnedId>]| {
            let ids: Vec<_> = ids.iter().map(|id| typed::<B::Id>(&*id.id).clone()).collect();
            let run = body(arguments, distinct(&ids).cloned().collect());
            run.map(move |output| erase(&ids, output)).boxed()
        };
        OwnedBody::new(arguments, Box::new(load), self.function.spec.exposure)
    }

    /// The function's output, for one that has no `fallback`.
    pub fn finish(self, outcome: Result<B::Output, Rejected>) -> B::Output {
        outcome.unwrap_or_else(|why| error_of(self.batching.typing().refused(why)))
    }
}

/// The ids in their order, each once.
pub(super) fn distinct<K: Eq + Hash>(ids: &[K]) -> impl Iterator<Item = &K> {
    let mut seen = HashSet::with_capacity(if ids.len() > 1 { ids.len() } else { 0 });
    ids.iter().filter(move |id| ids.len() == 1 || seen.insert(*id))
}

#[inline]
pub(super) fn look_up_all<B: Batching>(
    batching: B,
    ids: &[B::Id],
    group: impl FnOnce() -> Option<Key>,
    look_up: impl Fn(&B::Id, Purpose) -> Found<B>,
) -> Local<B::Output, BatchCall<B>> {
    let (mut found, mut missing) = (Vec::with_capacity(ids.len()), Vec::new());
    for id in distinct(ids) {
        let value = match look_up(id, Purpose::Call) {
            Local::Hit(one) => value_of::<B::Output>(one),
            Local::Miss(key) => {
                missing.push((found.len(), key));
                None
            }
        };
        found.push((id, value));
    }
    if missing.is_empty() {
        return Local::Hit(B::Output::of_rows(put_together::<B>(found)));
    }
    let erasure = batching.erasure();
    let group = erasure.as_ref().and_then(|_| group());
    let owned = |id| erasure.as_ref().map(|erasure| erasure.erase(id, group.clone()));
    let (places, keys) = missing
        .into_iter()
        .map(|(place, key)| (place, key.bind().with_id(owned(found[place].0))))
        .unzip();
    let (ids, values) = found.into_iter().map(|(id, value)| (id.clone(), value)).unzip();
    Local::Miss(BatchCall::new(batching, ids, values, places, Progress::of_call(keys)))
}

#[inline]
pub(super) fn put_together<'a, B: Batching<Id: 'a>>(
    values: impl IntoIterator<Item = (&'a B::Id, Option<ValueOf<B::Output>>)>,
) -> Rows<B> {
    let values = values.into_iter();
    let mut rows = Rows::<B>::with_room(values.size_hint().0);
    for (id, value) in values {
        if let Some(value) = value {
            B::Layout::add_value(id, value, &mut rows);
        }
    }
    rows
}

/// A value for each of `ids`, and the rows that belong to none. Or else the error.
pub(super) fn take_apart<B: Batching>(
    batching: B,
    ids: &[B::Id],
    output: B::Output,
) -> Result<(Values, Unasked<B>), (One<B>, Failure)> {
    let typing = batching.typing();
    let rows =
        output.into_rows().map_err(|error| typing.split(error).expect_err("it is an error"))?;
    let mut by_id = HashMap::with_capacity(ids.len());
    // Calls that share a run may have an id in common.
    let firsts: Vec<usize> =
        ids.iter().enumerate().map(|(place, id)| *by_id.entry(id).or_insert(place)).collect();
    let mut found: Vec<_> = ids.iter().map(|_| None).collect();
    let mut unasked = None::<Rows<B>>;
    for row in rows {
        match batching.layout().with_id(&row, |id| by_id.get(id).copied()) {
            Some(place) => B::Layout::add_row(row, &mut found[place]),
            None => unasked.get_or_insert_default().extend([row]),
        }
    }
    let mut values = Values::with_capacity(ids.len());
    for (first, value) in firsts.into_iter().zip(found) {
        let value = match values.get(first) {
            Some(earlier) => earlier.clone(),
            None => typing.split(B::Output::one(value))?,
        };
        values.push(value);
    }
    Ok((values, unasked))
}

#[inline]
pub(super) fn value_of<R: BatchOutput>(one: R::One) -> Option<ValueOf<R>> {
    R::open(one).unwrap_or_else(|_| unreachable!("a cached `Err`"))
}

pub(super) fn error_of<R: BatchOutput>(one: R::One) -> R {
    R::open(one).err().expect(OWN_TYPE)
}

/// An argument that was passed by value, for one of several runs.
pub fn again<T: Reusable>(argument: &T) -> T {
    argument.clone()
}

/// What calls must have in common to share a run.
#[must_use]
pub fn other_parts(parts: &impl Parts) -> Option<Key> {
    Some(Identity::new(parts, Exposure::Readable).ok()?.whole().clone())
}
