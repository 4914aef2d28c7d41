//! The released commit and the current code on one Redis, as in a rolling deploy.
//!
//! Each test runs twice, with the roles swapped. The two processes have origins of their own, so a
//! value shows which of them loaded it. The current code opens released values; the released one
//! takes format 2 for a miss, and loads.

mod peer;
mod program;

use std::process::Command;

use cache_tests::{Cachectl, Child, Parent, Proxy, Redis, eventually};
use serde_json::Value;

use crate::peer::{Action, Function, Order, Row};

const INVALIDATIONS: [Action; 6] = [
    Action::Invalidate,
    Action::Expire,
    Action::Set,
    Action::Refresh,
    Action::InvalidateTag,
    Action::Clear,
];
/// Ids of [`Function::Beacon`].
const SIGNAL: u64 = 0;
const BYSTANDER: u64 = 1;

struct Peer {
    child: Child,
    proxy: Proxy,
    release: Release,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Release {
    First,
    Current,
}

impl Peer {
    async fn start(release: Release, mut child: Child, redis: &Redis) -> Self {
        let proxy = Proxy::start(redis);
        child.ask::<()>(&proxy.url()).await;
        Self { child, proxy, release }
    }

    fn opens_values_of(&self, writer: &Self) -> bool {
        self.release >= writer.release
    }

    async fn order(&mut self, order: Order) -> Value {
        self.child.ask(&order).await
    }

    async fn write(&mut self, row: impl Into<Row>) {
        self.order(Order::Write(row.into())).await;
    }

    async fn act(&mut self, function: Function, id: u64, action: Action) -> Value {
        self.order(Order::On(function, id, action)).await
    }

    async fn call(&mut self, function: Function, id: u64) -> Value {
        self.act(function, id, Action::Call).await
    }

    async fn is_fresh(&mut self, function: Function, id: u64) -> bool {
        self.act(function, id, Action::IsFresh).await == true
    }

    async fn loads(&mut self) -> u64 {
        self.child.ask(&Order::Loads).await
    }

    /// Returns once the load has read the row. It stays in flight until [`Order::Finish`].
    async fn start_load(&mut self, function: Function, id: u64) {
        let before = self.loads().await;
        self.order(Order::Start(function, id)).await;
        eventually("the load has begun", async || self.loads().await > before).await;
    }

    /// Waits until this process has heard all that `sender` has announced.
    async fn hear(&mut self, sender: &mut Self) {
        self.call(Function::Beacon, SIGNAL).await;
        assert!(self.is_fresh(Function::Beacon, SIGNAL).await);
        sender.act(Function::Beacon, SIGNAL, Action::Invalidate).await;
        let is_heard = async || !self.is_fresh(Function::Beacon, SIGNAL).await;
        eventually("the message has arrived", is_heard).await;
    }
}

/// `one` acts first in each test, or invalidates.
struct Fleet {
    one: Peer,
    other: Peer,
    redis: Redis,
}

macro_rules! both_ways {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn from_released_to_current() {
                super::run(super::$test, |released, current| (released, current)).await;
            }

            #[tokio::test]
            async fn from_current_to_released() {
                super::run(super::$test, |released, current| (current, released)).await;
            }
        }
    )*};
}

async fn run(test: impl AsyncFnOnce(Fleet), cast: fn(Peer, Peer) -> (Peer, Peer)) {
    if let Some(parent) = Parent::connect() {
        return peer::serve(parent).await;
    }
    let mut program = Command::new(program::path());
    let redis = Redis::start();
    let released = Peer::start(Release::First, Child::run(&mut program), &redis).await;
    let (one, other) = cast(released, Peer::start(Release::Current, Child::spawn(), &redis).await);
    test(Fleet { one, other, redis }).await;
}

both_ways! {
    values_are_shared_once_the_first_release_has_stored_them,
    a_filter_is_used_and_extended,
    invalidations_reach_values_and_copies,
    a_message_voids_a_load_in_flight,
    redis_fences_a_load_in_flight,
    a_lease_is_waited_for,
    cachectl_reaches_both_and_names_the_one_that_cannot_be_switched,
}

async fn cachectl_reaches_both_and_names_the_one_that_cannot_be_switched(
    Fleet { mut one, mut other, redis }: Fleet,
) {
    let (cachectl, key) =
        (Cachectl::at(&redis.url()), serde_json::json!([peer::SHOP, 1]).to_string());
    one.write(1).await;
    other.write(1).await;
    one.call(Function::Plain, 1).await;
    let shown = cachectl.json(&["show", "plain", &key]).await;
    assert_eq!(shown["values"][0]["value"], Function::Plain.value(Some(1)));
    other.call(Function::Plain, 1).await;
    cachectl.run(&["invalidate", "plain", &key]).await;
    for peer in [&mut one, &mut other] {
        eventually("it has heard", async || !peer.is_fresh(Function::Plain, 1).await).await;
    }
    let disabled = cachectl.json(&["disable", "plain"]).await;
    assert_eq!(disabled["too_old"]["ids"].as_array().unwrap().len(), 1);
    assert!(cachectl.run(&["doctor"]).await.contains("remedy: upgrade cache-runtime"));
}

async fn values_are_shared_once_the_first_release_has_stored_them(
    Fleet { mut one, mut other, redis: _redis }: Fleet,
) {
    use Function::{Logical, Optional, Pinned, Plain, Record, Remote, Secret, Tagged, Versioned};
    let functions = [Plain, Record, Optional, Tagged, Secret, Versioned, Logical, Pinned, Remote];
    let cases = functions.map(|it| (it, Some(1))).into_iter().chain([(Optional, None)]);
    other.write(2).await;
    let mut id = 0;
    for (function, row) in cases {
        one.write(row).await;
        for store in [Action::Call, Action::Set, Action::Refresh, Action::Warm] {
            id += 1;
            one.act(function, id, store).await;
            let case = format!("{function:?} of {row:?}, stored by {store:?}");
            if other.opens_values_of(&one) {
                assert_eq!(other.call(function, id).await, function.value(row), "{case}");
                assert_eq!(other.loads().await, 0, "{case}");
            } else {
                assert_eq!(other.call(function, id).await, function.value(Some(2)), "{case}");
                // It has no copy, so this shows that the two do not go on replacing each other's.
                if function == Remote {
                    assert_eq!(one.call(function, id).await, function.value(Some(2)), "{case}");
                }
            }
        }
    }
}

async fn a_filter_is_used_and_extended(Fleet { mut one, mut other, redis: _redis }: Fleet) {
    use Function::Filtered;
    const KEYS: u64 = 100;
    one.write(1).await;
    other.write(2).await;
    one.order(Order::BuildFilter(KEYS)).await;

    // Every load finds a row, so only the filter answers `None`.
    for id in 0..2 * KEYS {
        let row = (id < KEYS).then_some(2);
        assert_eq!(other.call(Filtered, id).await, Filtered.value(row), "id {id}");
    }
    assert_eq!(other.loads().await, KEYS);

    for (id, add) in
        (KEYS..).zip([Action::Invalidate, Action::Expire, Action::Set, Action::Refresh])
    {
        assert_eq!(one.call(Filtered, id).await, Filtered.value(None), "before {add:?}");
        other.act(Filtered, id, add).await;
        // A stored value would be found without asking the filter.
        one.act(Filtered, id, Action::Clear).await;
        assert_eq!(one.call(Filtered, id).await, Filtered.value(Some(1)), "after {add:?}");
    }
    assert_eq!(one.call(Filtered, 2 * KEYS).await, Filtered.value(None));
}

async fn invalidations_reach_values_and_copies(Fleet { mut one, mut other, redis: _redis }: Fleet) {
    use Function::{Beacon, Local, Logical, Pinned, Record, Remote, Secret, Tagged};
    one.write(2).await;
    other.call(Beacon, BYSTANDER).await;
    let mut id = 0;
    for function in [Record, Tagged, Secret, Logical, Pinned, Remote, Local] {
        for action in INVALIDATIONS {
            if (function, action) == (Record, Action::InvalidateTag) {
                continue;
            }
            id += 1;
            let case = format!("{action:?} of {function:?}");
            other.write(1).await;
            other.call(function, id).await;
            other.write(3).await;
            assert_eq!(other.call(function, id).await, function.value(Some(1)), "{case}");

            one.act(function, id, action).await;
            if function != Remote {
                other.hear(&mut one).await;
            }
            let is_stored = matches!(action, Action::Set | Action::Refresh) && function != Local;
            let is_stored = is_stored && other.opens_values_of(&one);
            let new = function.value(Some(if is_stored { 2 } else { 3 }));
            if action == Action::Expire && matches!(function, Logical | Pinned) {
                if function == Logical {
                    assert!(!other.is_fresh(function, id).await, "{case}");
                    assert_eq!(other.call(function, id).await, function.value(Some(1)), "{case}");
                }
                eventually(&case, async || other.call(function, id).await == new).await;
            } else {
                assert_eq!(other.call(function, id).await, new, "{case}");
            }
        }
    }
    // A message that is not understood may drop every copy, which would pass all of the above.
    assert!(other.is_fresh(Beacon, BYSTANDER).await, "an unrelated copy was dropped");
}

async fn a_message_voids_a_load_in_flight(Fleet { mut one, mut other, redis: _redis }: Fleet) {
    one.write(2).await;
    let mut id = 0;
    for function in [Function::Tagged, Function::Logical, Function::Local] {
        for action in INVALIDATIONS {
            id += 1;
            other.write(1).await;
            other.call(Function::Beacon, SIGNAL).await;
            other.start_load(function, id).await;
            other.write(2).await;
            one.act(function, id, action).await;
            other.hear(&mut one).await;
            other.order(Order::Finish).await;
            for peer in [&mut other, &mut one] {
                let value = peer.call(function, id).await;
                assert_eq!(value, function.value(Some(2)), "{action:?} of {function:?}");
            }
        }
    }
}

/// The invalidations are announced where nobody listens, so only Redis can keep the old row out.
async fn redis_fences_a_load_in_flight(Fleet { mut one, mut other, redis: _redis }: Fleet) {
    use Function::{Beacon, Remote};
    one.write(2).await;
    other.call(Beacon, BYSTANDER).await;
    one.proxy.rewrite("cache:m/0", "cache:x/0");
    one.act(Beacon, BYSTANDER, Action::Invalidate).await;
    for (id, action) in (0..).zip(INVALIDATIONS) {
        other.write(1).await;
        other.start_load(Remote, id).await;
        other.write(2).await;
        one.act(Remote, id, action).await;
        assert_eq!(other.order(Order::Finish).await, Remote.value(Some(1)), "{action:?}");
        for peer in [&mut other, &mut one] {
            assert_eq!(peer.call(Remote, id).await, Remote.value(Some(2)), "{action:?}");
        }
    }
    one.proxy.heal();
    other.hear(&mut one).await;
    assert!(other.is_fresh(Beacon, BYSTANDER).await, "the messages got through");
}

/// The lease lasts an hour, so only a message ends the wait.
async fn a_lease_is_waited_for(Fleet { mut one, mut other, redis }: Fleet) {
    use Function::{Logical, Pinned, Record, Remote, Secret, Tagged};
    one.write(1).await;
    other.write(2).await;
    let has_waiter = |key: &String| {
        redis.query::<Vec<String>>(("HKEYS", key)).iter().any(|field| field.starts_with('w'))
    };
    let is_waiting = || redis.query::<Vec<String>>(("KEYS", "cache:e/*")).iter().any(has_waiter);
    for function in [Record, Tagged, Secret, Logical, Pinned, Remote] {
        one.start_load(function, 0).await;
        assert!(!is_waiting());
        let before = other.loads().await;
        other.order(Order::Start(function, 0)).await;
        let has_moved = async || is_waiting() || other.loads().await > before;
        eventually("the other waits or loads", has_moved).await;
        assert!(is_waiting(), "{function:?}");
        assert_eq!(one.order(Order::Finish).await, function.value(Some(1)), "{function:?}");
        let row = if other.opens_values_of(&one) { 1 } else { 2 };
        assert_eq!(other.order(Order::Finish).await, function.value(Some(row)), "{function:?}");
    }
    let loads = if other.opens_values_of(&one) { 0 } else { 6 };
    assert_eq!((one.loads().await, other.loads().await), (6, loads));
}

/// What the current code has made from an entry goes when the first release invalidates that.
#[tokio::test]
async fn a_released_invalidation_reaches_current_dependants() {
    let test = async |Fleet { mut one, mut other, redis: _redis }| {
        use Function::{Nested, Tagged};
        one.write(2).await;
        for (id, action) in (0..).zip(INVALIDATIONS) {
            other.write(1).await;
            other.call(Nested, id).await;
            other.write(2).await;
            assert_eq!(other.call(Nested, id).await, Nested.value(Some(1)), "{action:?}");
            one.act(Tagged, id, action).await;
            assert!(!other.is_fresh(Nested, id).await, "{action:?}");
            other.hear(&mut one).await;
            assert_eq!(other.call(Nested, id).await, Nested.value(Some(2)), "{action:?}");
        }
    };
    run(test, |released, current| (released, current)).await;
}
