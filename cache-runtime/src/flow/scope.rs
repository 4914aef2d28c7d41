//! Which runtime a call belongs to, and whether it is inside a transaction.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::engine::Engine;
use super::wiring::Wiring;
use crate::error::Error;
use crate::invalidation::Transaction;
use crate::store::Change;

static INITIALIZED: OnceCell<Arc<Engine>> = OnceCell::new();
static BEFORE_INIT: OnceCell<Arc<Engine>> = OnceCell::new();

thread_local! {
    static SCOPE: RefCell<Scope> = const { RefCell::new(Scope { engine: None, transaction: None }) };
    /// The guards that are alive. Without a destructor, it is cheaper for a hit to read.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// What a future or a thread has in place of the process's defaults.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) engine: Option<Arc<Engine>>,
    pub(crate) transaction: Option<Arc<Transaction>>,
}

impl Scope {
    pub(crate) fn on(engine: Arc<Engine>) -> Self {
        Self { engine: Some(engine), transaction: None }
    }

    /// One part of the thread's scope.
    fn current<T: Clone>(part: impl FnOnce(&Self) -> &Option<T>) -> Option<T> {
        (DEPTH.get() > 0).then(|| SCOPE.try_with(|scope| part(&scope.borrow()).clone()).ok()?)?
    }

    /// Applies to this thread until the guard is dropped. What is `None` stays as it was.
    pub(crate) fn enter(self) -> Entered {
        DEPTH.set(DEPTH.get() + 1);
        Entered(SCOPE.with_borrow_mut(|scope| {
            let inner = Self {
                engine: self.engine.or_else(|| scope.engine.clone()),
                transaction: self.transaction.or_else(|| scope.transaction.clone()),
            };
            std::mem::replace(scope, inner)
        }))
    }

    /// Applies whenever `future` is polled.
    pub(crate) async fn around<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|context| {
            let _entered = self.clone().enter();
            future.as_mut().poll(context)
        })
        .await
    }
}

/// Holds the outer scope, to put it back.
pub(crate) struct Entered(Scope);

impl Drop for Entered {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        _ = SCOPE.try_with(|scope| std::mem::swap(&mut *scope.borrow_mut(), &mut self.0));
    }
}

/// Has hits on this thread look at their surroundings, as inside a scope, until it is dropped.
pub(super) struct Nested(());

impl Nested {
    pub(super) fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(())
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// Makes `engine` the process's own, and drops what was cached before it.
pub(crate) fn initialize(engine: Arc<Engine>) -> Result<(), Error> {
    INITIALIZED.set(engine).map_err(|_| Error::AlreadyInitialized)?;
    if let Some(before) = BEFORE_INIT.get() {
        before.stop();
    }
    Ok(())
}

/// `engine`, unless it served before `init` and has been replaced.
pub(crate) fn in_place_of(engine: &Arc<Engine>) -> &Arc<Engine> {
    let is_early = || BEFORE_INIT.get().is_some_and(|before| Arc::ptr_eq(before, engine));
    INITIALIZED.get().filter(|_| is_early()).unwrap_or(engine)
}

pub(crate) fn is_initialized() -> bool {
    INITIALIZED.get().is_some()
}

/// The engine of the innermost scope, or else the process's.
pub(crate) fn engine() -> Arc<Engine> {
    let own = || global().unwrap_or_else(|| BEFORE_INIT.get_or_init(before_init)).clone();
    Scope::current(|scope| &scope.engine).unwrap_or_else(own)
}

fn before_init() -> Arc<Engine> {
    tracing::warn!("a cached function is used before `init`: caching is in-process only");
    Wiring::in_process()
}

pub(crate) fn in_transaction() -> bool {
    Scope::current(|scope| &scope.transaction).is_some()
}

/// Invalidates now, or at the end of the enclosing transaction.
pub(crate) async fn invalidate(engine: &Engine, changes: Vec<Change>) -> Result<(), Error> {
    if let Some(transaction) = Scope::current(|scope| &scope.transaction)
        && transaction.withhold(&engine.invalidator, &changes).await
    {
        return Ok(());
    }
    engine.invalidator.promise(changes).send().await
}

#[inline]
fn global() -> Option<&'static Arc<Engine>> {
    INITIALIZED.get().or_else(|| BEFORE_INIT.get())
}

/// The process's engine, unless a scope, a transaction or an enclosing load applies.
#[inline]
pub(super) fn unscoped_engine() -> Option<&'static Engine> {
    if DEPTH.get() == 0 { global().map(|engine| &**engine) } else { None }
}

/// Looks for a hit on the current engine. There is none inside a transaction.
pub(super) fn with_scoped_engine<T>(look: impl FnOnce(&Engine) -> Option<T>) -> Option<T> {
    let look = |scope: &RefCell<Scope>| {
        let scope = scope.borrow();
        look(scope.engine.as_ref().or_else(|| global()).filter(|_| scope.transaction.is_none())?)
    };
    SCOPE.try_with(look).ok()?
}
