//! How a background load, which outlives its caller, comes to own an argument.

use syn::visit::Visit;
use syn::{
    Error, GenericArgument, Lifetime, ParenthesizedGenericArguments, PathArguments, Result,
    TraitBound, Type, TypeFnPtr, TypeImplTrait, TypeReference,
};

use crate::parse::{Argument, ungrouped};

#[derive(Clone, Copy)]
pub(crate) enum Ownership {
    /// Moved out of the call, and cloned for each load.
    Value,
    /// `&T`: copied once with `ToOwned`, and lent to each load.
    Reference,
    /// `Option<&T>`.
    OptionalReference,
}

impl Ownership {
    pub(super) fn of(argument: &Argument) -> Result<Self> {
        let (ownership, owned) = match (referent(&argument.ty), optional(&argument.ty)) {
            (Some(referent), _) => (Self::Reference, referent),
            (None, Some(referent)) => (Self::OptionalReference, referent),
            (None, None) => (Self::Value, &argument.ty),
        };
        let mut borrows = Borrows(false);
        borrows.visit_type(owned);
        if borrows.0 {
            let message = "a background load outlives its caller, so it cannot keep this borrow; \
                 pass `&T` or `T` where `T` is `Clone` and borrows nothing (a pool, an `Arc`), \
                 or use `strategy = \"mutex\"`";
            return Err(Error::new_spanned(&argument.written, message));
        }
        Ok(ownership)
    }
}

/// The `T` of a `&T` that does not live for ever.
fn referent(ty: &Type) -> Option<&Type> {
    match ungrouped(ty) {
        Type::Reference(reference) if reference.mutability.is_none() && !is_static(reference) => {
            Some(&reference.elem)
        }
        _ => None,
    }
}

/// The `T` of `Option<&T>`.
fn optional(ty: &Type) -> Option<&Type> {
    referent(type_argument(ty, "Option")?)
}

/// The `T` of `Name<T>`.
pub(super) fn type_argument<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let last = path.path.segments.last().filter(|segment| segment.ident == name)?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    if let GenericArgument::Type(inner) = generics.args.first()? { Some(inner) } else { None }
}

fn is_static(reference: &TypeReference) -> bool {
    reference.lifetime.as_ref().is_some_and(|lifetime| lifetime.ident == "static")
}

/// Finds borrows that show in a type. The compiler finds the others, with a less direct error.
struct Borrows(bool);

impl Visit<'_> for Borrows {
    fn visit_type_reference(&mut self, reference: &TypeReference) {
        self.0 |= reference.mutability.is_some() || !is_static(reference);
    }

    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        self.0 |= lifetime.ident != "static";
    }

    // In these, a lifetime describes what the value can do, not what it holds.
    fn visit_type_impl_trait(&mut self, _: &TypeImplTrait) {}
    fn visit_type_fn_ptr(&mut self, _: &TypeFnPtr) {}
    fn visit_parenthesized_generic_arguments(&mut self, _: &ParenthesizedGenericArguments) {}
    fn visit_trait_bound(&mut self, _: &TraitBound) {}
}
