//! What `cachectl` needs of the runtime. It is no part of the public interface, and changes freely.

mod entry;
mod keys;
mod sender;
mod server;

use std::time::Duration;

pub use self::entry::{Entry, State, Stored};
pub use self::keys::{Written, keys_of, tags_of};
pub use self::sender::Sender;
pub use self::server::{Access, Notice, Server, locate, recognize};
pub use crate::catalog::records::{Build, Declared, Process, Record, SEEN_WITHIN, Usage};
use crate::clock::Moment;
pub use crate::config::parse_duration;
pub use crate::config::redis_target::Whereabouts;
pub use crate::config::redis_target::written::split_urls;
pub use crate::error::nearest;
pub use crate::function::registry::find as find_function;
pub use crate::function::{Strategy, Tier};
pub use crate::key::{Key, Part};
pub use crate::redis::Direct;
pub use crate::store::names::Prefix;
pub use crate::store::{Change, Effect};

/// The format of the values that this release writes.
pub const FORMAT: u8 = crate::envelope::FORMAT;

/// Times saturate, so one that is a century away is [`Duration::MAX`].
fn time_left(now: Moment, end: Moment) -> Duration {
    Some(end.since(now)).filter(|left| left.as_secs() < 100 * 365 * 86_400).unwrap_or(Duration::MAX)
}
