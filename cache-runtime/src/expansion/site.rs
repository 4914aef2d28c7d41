//! One instantiation of a cached function, as its generated code uses it.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::Pin;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::owned::OwnedBody;
use super::typing::Typing;
use crate::flow::{Absences, Binding, BodyResult, Lease, Made, Outcome, OwnError, Step};
use crate::function::{Function, Value};
use crate::guard::Rejected;
use crate::key::{Identity, Key, KeyError, Parts};

/// A call that process memory did not answer. It reads the envelope, waits for a load that is under
/// way, or takes the lease.
pub type PendingStep = BoxFuture<'static, Step>;

/// What process memory had to say.
pub enum Local<R, Rest> {
    /// The function's output.
    Hit(R),
    /// What the call goes on with.
    Miss(Rest),
}

impl<R, Y> Local<R, Unbound<Y>> {
    /// For [`Purpose::Inspect`].
    pub(super) fn into_key(self) -> Unbound<Y> {
        match self {
            Self::Miss(key) => key,
            Self::Hit(_) => unreachable!("only a load is answered early"),
        }
    }
}

/// Why an entry evaluates its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To call the function.
    Call,
    /// To load, whatever process memory holds.
    Load,
    /// To change or inspect what is cached.
    Inspect,
}

impl Purpose {
    /// Whether `valid_if` applies. An invalidation must go out even for a key that is invalid now.
    #[inline]
    pub fn loads(self) -> bool {
        self != Self::Inspect
    }
}

/// `I` is a type that only this instantiation has.
pub struct Site<Y, I> {
    pub(super) function: &'static Function,
    pub(super) typing: Y,
    instantiation: PhantomData<fn() -> I>,
}

impl<Y: Copy, I> Clone for Site<Y, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Y: Copy, I> Copy for Site<Y, I> {}

impl<Y: Typing, I> Site<Y, I> {
    #[inline]
    pub(super) fn new(function: &'static Function, typing: Y, _: I) -> Self {
        Self { function, typing, instantiation: PhantomData }
    }

    /// Answers from process memory, or begins a call on the current runtime.
    #[inline]
    pub fn look_up<const TAGS: usize>(
        self,
        key: &impl Parts,
        tags: impl FnOnce() -> [Result<Key, KeyError>; TAGS],
    ) -> Local<Y::Output, PendingStep> {
        match self.look_up_for(Purpose::Call, key, tags) {
            Local::Hit(output) => Local::Hit(output),
            Local::Miss(key) => Local::Miss(key.call()),
        }
    }

    #[inline]
    pub fn look_up_for<const TAGS: usize>(
        self,
        purpose: Purpose,
        key: &impl Parts,
        tags: impl FnOnce() -> [Result<Key, KeyError>; TAGS],
    ) -> Local<Y::Output, Unbound<Y>> {
        if purpose == Purpose::Call
            && let Some(output) = Y::hit(self.function, typeid::of::<I>(), key)
        {
            return Local::Hit(output);
        }
        let instance = (typeid::of::<I>(), type_name::<I>());
        Local::Miss(Unbound::new(self.function, self.typing, instance, key, tags))
    }

    /// The output in an outcome, unless that is a refusal.
    pub fn open(self, outcome: Outcome) -> Result<Y::Output, Rejected> {
        _ = self;
        Y::open(outcome)
    }

    /// As `open`, for what a load in a task of its own has ended with.
    pub fn receive(self, loaded: Result<Outcome, OwnError>) -> Result<Y::Output, Rejected> {
        loaded.map_or_else(|error| Ok(Y::error(error)), |outcome| self.open(outcome))
    }

    /// Awaits the load and stores its value. An error frees the lease, and may give way to a stale
    /// value; it is never held across an await, so it need not be `Send`.
    pub async fn store<R>(
        self,
        lease: Lease,
        load: impl Future<Output = Result<R, Rejected>>,
    ) -> Result<R, Rejected>
    where
        Y: Typing<Output = R>,
    {
        let (lease, value) = match value_or_end(self.typing, lease, load.await) {
            ControlFlow::Break(outcome) => return outcome,
            ControlFlow::Continue(loaded) => loaded,
        };
        lease.fill([value.clone()].into(), Absences::Sure).await;
        Ok(Y::output(value))
    }

    /// The body with its owned arguments, for a background strategy.
    pub fn loader<A, F>(self, arguments: A, body: fn(A) -> F) -> OwnedBody<A>
    where
        A: 'static,
        F: Future<Output = Y::Output> + Send + 'static,
        Y::Output: Send,
    {
        let typing = self.typing;
        let load = move |arguments, _: &[_]| {
            body(arguments).map(move |output| erase(typing, output)).boxed()
        };
        OwnedBody::new(arguments, Box::new(load), self.function.spec.exposure)
    }

    /// The function's output, for one that has no `fallback`.
    pub fn finish(self, outcome: Result<Y::Output, Rejected>) -> Y::Output {
        outcome.unwrap_or_else(|why| self.typing.refused(why))
    }
}

/// The value that a load has made, or else the end of the load and of its call.
pub(super) fn value_or_end<Y: Typing>(
    typing: Y,
    lease: Lease,
    loaded: Result<Y::Output, Rejected>,
) -> ControlFlow<Result<Y::Output, Rejected>, (Lease, Value)> {
    ControlFlow::Break(match loaded.map(|output| typing.split(output)) {
        Ok(Ok(value)) => return ControlFlow::Continue((lease, value)),
        Ok(Err((error, failure))) => Ok(lease.fail(&failure).map_or(error, Y::output)),
        Err(why) => Y::open(lease.time_out(why)),
    })
}

fn erase<Y: Typing<Output: Send>>(typing: Y, output: Y::Output) -> BodyResult {
    typing.split(output).map(Made::from).map_err(|(error, failure)| (Box::new(error) as _, failure))
}

/// A key with its tags, not yet bound to a runtime.
pub struct Unbound<Y> {
    function: &'static Function,
    typing: Y,
    instance: TypeId,
    instance_name: &'static str,
    key_type: &'static str,
    key: Result<Identity, KeyError>,
    tags: Result<Vec<Key>, KeyError>,
}

impl<Y: Typing> Unbound<Y> {
    /// Functions with the same types share this code.
    #[cold]
    fn new<K: Parts, const TAGS: usize>(
        function: &'static Function,
        typing: Y,
        (instance, instance_name): (TypeId, &'static str),
        key: &K,
        tags: impl FnOnce() -> [Result<Key, KeyError>; TAGS],
    ) -> Self {
        let (key_type, key) = (type_name::<K>(), Identity::new(key, function.spec.exposure));
        let tags = tags().into_iter().collect();
        Self { function, typing, instance, instance_name, key_type, key, tags }
    }

    /// Binds to the current runtime.
    pub(crate) fn bind(self) -> Binding {
        let Self { function, typing, instance, instance_name, key_type, key, tags } = self;
        let describe = |sample: Option<&Key>| {
            // Another instantiation, of another process, may have other parts.
            if let Some(sample) = sample.filter(|_| !is_generic(instance_name)) {
                function.key_parts.learn(key_type, sample);
            }
            typing.hooks(&generic_arguments(instance_name, instance))
        };
        Binding::new(function, (instance, &describe), key, tags)
    }

    #[cold]
    pub(super) fn call(self) -> PendingStep {
        self.bind().call()
    }
}

/// Names an instantiation for the fleet, by the part of a closure's type name that shows generic
/// arguments. The rest is the function's path, on which a function with a `name` must not depend.
fn generic_arguments(closure: &str, instance: TypeId) -> String {
    let span = closure.find('<').zip(closure.rfind('>'));
    let arguments = span.map_or("", |(first, last)| &closure[first..=last]);
    // Closures and futures have no names of their own. Their id holds within one build.
    if arguments.contains("{{") { format!("{arguments}{instance:?}") } else { arguments.to_owned() }
}

/// Whether a closure's type name has angle brackets besides those that name an `impl`.
fn is_generic(closure: &str) -> bool {
    let count = |text| closure.matches(text).count();
    count("<") > count(" as ") + count("<impl ")
}

/// The tags of a function without `tags(...)`.
pub fn no_tags() -> [Result<Key, KeyError>; 0] {
    []
}

/// Keeps all that follows a miss out of the function's own future, and out of its stack frame.
/// The future keeps its type, and with it whether it is `Send`.
#[cold]
#[inline(never)]
pub fn boxed<F: Future>(flow: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(flow())
}
