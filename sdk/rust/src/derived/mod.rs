//! Reads input into a type that derives serde's `Deserialize`, and reports its problems as the readers of [`Field`] do.
//!
//! Serde stops at the first mistake. So the input is read again without each wrong value, until no new one is found.

mod deserializer;
mod fault;
mod settings;

use serde::de::DeserializeOwned;

use self::deserializer::Passes;
pub use self::settings::settings;
use crate::Field;

/// The most wrong values that are looked for in one input.
const MAX_PASSES: usize = 32;

/// Reads `field` as a `T`, as in `spec.check_fields(findings, parse::<Fields>)`.
///
/// A struct takes no unknown key, and `null` counts as absent. A literal that has no value yet is absent too, and is no
/// problem: if `T` cannot do without it, the result is `None`.
pub fn parse<T: DeserializeOwned>(field: Field<'_>) -> Option<T> {
    let passes = Passes::default();
    let first = passes.read(&field, |input| T::deserialize(input)).ok();
    for _ in 1..MAX_PASSES {
        if first.is_some() || passes.has_failed(&field) || passes.read(&field, |input| T::deserialize(input)).is_ok() {
            break;
        }
    }
    first
}

#[cfg(test)]
mod tests;
