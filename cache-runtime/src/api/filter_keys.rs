//! What a filter can be built from.

use futures_util::{Stream, stream};

use crate::warm::{Iterated, Streamed};

/// A stream or an iterator of a filter's keys. `Form` tells which, and is inferred.
#[diagnostic::on_unimplemented(message = "`build_filter` takes a stream or an iterator of keys")]
pub trait FilterKeys<Form> {
    #[doc(hidden)]
    type Stream: Stream;

    #[doc(hidden)]
    fn into_keys(self) -> Self::Stream;
}

impl<I: IntoIterator> FilterKeys<Iterated> for I {
    type Stream = stream::Iter<I::IntoIter>;

    fn into_keys(self) -> Self::Stream {
        stream::iter(self)
    }
}

impl<S: Stream> FilterKeys<Streamed> for S {
    type Stream = S;

    fn into_keys(self) -> S {
        self
    }
}
