//! The functions that must raise no warning, in edition 2021 and with the dependency renamed.

#[path = "../quiet.rs"]
pub mod quiet;
