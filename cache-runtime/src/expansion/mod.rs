//! The typed layer between generated code and the flow, which knows no types.
//!
//! An expansion asks a [`probe`] what the declared output is and can do, and gets a [`site`]. The
//! site answers local hits, and otherwise converts between outputs and the flow's values around
//! the steps of the flow. An [`entry`] is a site with arguments, and a [`batch`] is one for a
//! list of ids.

mod batch;
mod bounds;
mod entry;
mod key_part;
mod owned;
mod probe;
mod shape;
mod site;
mod typing;

pub use batch::{BatchEntry, BatchSource};
pub(crate) use batch::{BatchOutput, Collection};
pub use entry::{Entry, Source};

/// All that generated code names. It changes without notice, together with the macro.
#[doc(hidden)]
pub mod __private {
    pub use std::option::Option::{None, Some};
    pub use std::result::Result::{Err, Ok};
    pub use std::time::Duration;

    pub use inventory::submit;

    pub use super::batch::{again, keeping_ids, listing, other_parts, sending_ids, start_batch};
    pub use super::bounds::{absent, duration, part, tags_of, ttl_of, weight_of};
    pub use super::entry::start;
    pub use super::key_part::key_part;
    pub use super::owned::{copy, copy_some, keep};
    pub use super::probe::returning;
    pub use super::site::{Local, boxed, no_tags};
    pub use super::typing::{Refusal, Traits};
    pub use crate::flow::Step;
    pub use crate::function::{Bloom, Function, Registration, Spec, Strategy, Tier, Timing};
    pub use crate::key::{Exposure, Identity, Key};
}
