//! An output `R` may be a `Result` around the value `V`, which in turn [holds](crate::payload::Holds)
//! the `T` that is serialized.

/// The error of a function that does not return a `Result`.
#[derive(Clone, Copy, Debug)]
pub enum NotAResult {}

/// An output that holds a value `V` or an error `E`.
pub trait Output<V, E>: Sized {
    /// Whether the output is declared as a `Result`.
    const FALLIBLE: bool;

    fn from_value(value: V) -> Self;
    fn from_error(error: E) -> Self;
    fn into_result(self) -> Result<V, E>;
}

impl<V, E> Output<V, E> for Result<V, E> {
    const FALLIBLE: bool = true;

    fn from_value(value: V) -> Self {
        Ok(value)
    }

    fn from_error(error: E) -> Self {
        Err(error)
    }

    fn into_result(self) -> Self {
        self
    }
}

impl<V> Output<V, NotAResult> for V {
    const FALLIBLE: bool = false;

    fn from_value(value: V) -> Self {
        value
    }

    fn from_error(error: NotAResult) -> Self {
        match error {}
    }

    fn into_result(self) -> Result<V, NotAResult> {
        Ok(self)
    }
}
