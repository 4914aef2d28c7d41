//! The text of a `Display` value, without allocating for the usual ones: dates, decimals, ids.

use std::fmt::{self, Display, Write};

use arrayvec::ArrayString;

/// Hands `read` the value's text, which is on the stack unless it is over 256 bytes.
pub(crate) fn with_text<R>(
    value: &(impl Display + ?Sized),
    read: impl FnOnce(&str) -> R,
) -> Result<R, fmt::Error> {
    let mut short = ArrayString::<256>::new();
    if write!(short, "{value}").is_ok() {
        return Ok(read(&short));
    }
    let mut long = String::new();
    write!(long, "{value}")?;
    Ok(read(&long))
}
