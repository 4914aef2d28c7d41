//! Finds out whether a key's part has a `Hash` that counts, by ranks as in [`super::probe`].

use std::hash::Hash;
use std::ops::Deref;

use super::bounds::{KeyPart, part};
use crate::key::{Hashed, Plain};

pub struct MaybePlain<'a, T: ?Sized>(MaybeHashed<'a, T>);
pub struct MaybeHashed<'a, T: ?Sized>(Unhashed<'a, T>);
pub struct Unhashed<'a, T: ?Sized>(&'a T);

/// As [`part`], for a part of a key.
#[inline]
pub fn key_part<Route, T: KeyPart<Route> + ?Sized>(value: &T) -> MaybePlain<'_, T::Checked> {
    MaybePlain(MaybeHashed(Unhashed(part(value))))
}

impl<'a, T: Plain + ?Sized> MaybePlain<'a, T> {
    #[inline]
    pub fn identify(&self) -> &'a T {
        self.0.0.0
    }
}

impl<'a, T: Hash + ?Sized> MaybeHashed<'a, T> {
    #[inline]
    pub fn identify(&self) -> Hashed<'a, T> {
        Hashed(self.0.0)
    }
}

impl<'a, T: ?Sized> Unhashed<'a, T> {
    #[inline]
    pub fn identify(&self) -> &'a T {
        self.0
    }
}

impl<'a, T: ?Sized> Deref for MaybePlain<'a, T> {
    type Target = MaybeHashed<'a, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, T: ?Sized> Deref for MaybeHashed<'a, T> {
    type Target = Unhashed<'a, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
