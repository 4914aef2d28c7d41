//! The flow, from top to bottom.

use super::call::Call;
use super::lookup::Next;
use super::{claim, gather, read};

/// Takes a call's keys through the steps, until some are to be loaded or refreshed, or none has anything left to
/// do. Each step acts on all the keys whose [`Next`] it is, in one operation of the store.
///
/// The last two steps, `load.rs` and `fill.rs`, follow when generated code has supplied the body.
/// A call for several keys then comes back here, for those that are left.
pub(crate) async fn run(call: &mut Call) {
    read::look(call);
    call.take_up_held_back();
    loop {
        read::join(call);
        let reading = gather::announce(call);
        read::read(call).await;
        drop(reading);
        // The refresh of some keys does not wait for the load of others.
        if call.is_over() || call.has(Next::Refresh) {
            return;
        }
        read::filter(call).await;
        call.hold_back_excess();
        gather::gather(call).await;
        claim::guard(call).await;
        claim::claim(call).await;
        // Loading comes before waiting, or two calls could each wait for a lease of the other's.
        if call.has(Next::Load) || call.is_over() {
            return;
        }
        if !call.take_up_held_back() {
            claim::wait(call).await;
        }
    }
}
