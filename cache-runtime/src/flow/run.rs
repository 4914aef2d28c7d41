//! The flow, from top to bottom.

use super::call::Call;
use super::lookup::Next;
use super::{claim, read};

/// Takes a call's keys through the steps, until some are to be loaded or none has anything left to
/// do. Each step acts on all the keys whose [`Next`] it is, in one operation of the store.
///
/// The last two steps, `load.rs` and `fill.rs`, follow when generated code has supplied the body.
pub(crate) async fn run(call: &mut Call) {
    read::look(call);
    loop {
        read::join(call);
        read::read(call).await;
        if call.is_over() {
            return;
        }
        read::filter(call).await;
        claim::guard(call).await;
        claim::claim(call).await;
        // Loading comes before waiting, or two calls could each wait for a lease of the other's.
        if call.has(Next::Load) || call.is_over() {
            return;
        }
        claim::wait(call).await;
    }
}
