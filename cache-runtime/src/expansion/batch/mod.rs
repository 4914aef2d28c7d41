//! Batch functions. To the flow each is a function of one id, which returns an `Option` of that id's
//! value. This layer takes lists of ids apart, and puts results together.

mod call;
mod entry;
mod layout;
mod output;
mod site;

pub use self::entry::{BatchEntry, BatchSource, start_batch};
pub use self::layout::listing;
pub use self::output::{BatchOutput, Collection};
pub use self::site::{again, keeping_ids, other_parts, sending_ids};
