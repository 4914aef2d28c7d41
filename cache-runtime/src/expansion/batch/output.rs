//! What a batch function can return.

use std::collections::{BTreeMap, HashMap};
use std::convert::identity;
use std::hash::{BuildHasher, Hash};

/// A map or a list of rows.
pub trait Collection: Default + IntoIterator + Extend<Self::Item> {
    /// What one id has.
    type Value: Send + 'static;
    /// That, or its absence, as an entry takes and gives it.
    type Content: Send + 'static;

    /// An empty one, with room for this many rows.
    fn with_room(rows: usize) -> Self;
    fn content(value: Option<Self::Value>) -> Self::Content;
    fn value(content: Self::Content) -> Option<Self::Value>;
}

/// A [`Collection`], alone or in a `Result`.
pub trait BatchOutput: Sized {
    /// What is inside `Ok`, or the whole.
    type Rows: Collection;
    /// The output for one id.
    type One;

    /// The output that holds these rows.
    fn of_rows(rows: Self::Rows) -> Self;
    /// Its rows, or else its error as the output for one id.
    fn into_rows(self) -> Result<Self::Rows, Self::One>;
    /// The output for one id that has this value.
    fn one(value: Option<ValueOf<Self>>) -> Self::One;
    /// The value in the output for one id, or else its error as a whole output.
    fn open(one: Self::One) -> Result<Option<ValueOf<Self>>, Self>;
}

pub type ValueOf<R> = <<R as BatchOutput>::Rows as Collection>::Value;
pub type ContentOf<R> = <<R as BatchOutput>::Rows as Collection>::Content;

macro_rules! collections {
    ($([$($generics:tt)*] $type:ty: $value:ty, $content:ty, $to_content:expr, $to_value:expr, $with_room:expr;)*) => {$(
        impl<$($generics)*> Collection for $type {
            type Value = $value;
            type Content = $content;

            fn with_room(rows: usize) -> Self {
                $with_room(rows)
            }

            fn content(value: Option<$value>) -> $content {
                $to_content(value)
            }

            fn value(content: $content) -> Option<$value> {
                $to_value(content)
            }
        }

        impl<$($generics)*> BatchOutput for $type {
            type Rows = Self;
            type One = Option<$value>;

            fn of_rows(rows: Self) -> Self {
                rows
            }

            fn into_rows(self) -> Result<Self, Self::One> {
                Ok(self)
            }

            fn one(value: Self::One) -> Self::One {
                value
            }

            fn open(one: Self::One) -> Result<Self::One, Self> {
                Ok(one)
            }
        }
    )*};
}

collections! {
    [K: Eq + Hash, T: Send + 'static, S: BuildHasher + Default]
    HashMap<K, T, S>: T, Option<T>, identity, identity,
    |rows| Self::with_capacity_and_hasher(rows, S::default());

    [K: Ord, T: Send + 'static]
    BTreeMap<K, T>: T, Option<T>, identity, identity, |_| Self::new();

    [Row: Send + 'static]
    Vec<Row>: Self, Self, Option::unwrap_or_default, |rows: Self| Some(rows).filter(|it| !it.is_empty()),
    Self::with_capacity;
}

impl<C: Collection, E> BatchOutput for Result<C, E> {
    type Rows = C;
    type One = Result<Option<C::Value>, E>;

    fn of_rows(rows: C) -> Self {
        Ok(rows)
    }

    fn into_rows(self) -> Result<C, Self::One> {
        self.map_err(Err)
    }

    fn one(value: Option<C::Value>) -> Self::One {
        Ok(value)
    }

    fn open(one: Self::One) -> Result<Option<C::Value>, Self> {
        one.map_err(Err)
    }
}
