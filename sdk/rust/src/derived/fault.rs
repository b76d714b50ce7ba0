//! What serde finds wrong, kept as facts. Serde's own messages quote the value, which may be a secret.

use std::fmt;

use berth_fields::{quote, suggest};
use serde::de::{self, Expected, Unexpected};

use crate::Field;

#[derive(Debug)]
pub(super) enum Fault {
    /// A reader of [`Field`] has reported it at this place.
    Reported,
    /// It has been dealt with at a place inside this one.
    Inside,
    Missing(&'static str),
    UnknownKey(String, &'static [&'static str]),
    UnknownChoice(String, &'static [&'static str]),
    /// The value is not what is named here.
    Expected(String),
    /// The words of the type's own check.
    Custom(String),
}

impl Fault {
    /// Reports the fault at `field`. `is_partial` says that serde did not see all of its value.
    pub fn report(self, field: &Field<'_>, is_partial: bool) {
        match self {
            Self::Reported | Self::Inside => {}
            Self::Missing(key) if field.value().is_object() => {
                // Where the key is there, the one that lacks it is an object that serde has read ahead.
                if field.open_object().and_then(|object| object.require(key)).is_some() && !is_partial {
                    field.error(format!("`{key}` is missing in a part of this"), format!("add `{key}` there"));
                }
            }
            Self::UnknownKey(key, known) => field.error(format!("unknown key {}", quote(&key)), suggest(&key, known)),
            Self::UnknownChoice(given, known) => field.error("this is none of the choices", suggest(&given, known)),
            // What was left out may be the cause.
            _ if is_partial => {}
            Self::Missing(key) => field.error(format!("`{key}` is missing"), format!("add `{key}` here")),
            Self::Expected(wanted) => field.error(format!("expected {wanted}"), format!("write {wanted} here")),
            Self::Custom(message) => field.error(message, "correct this value"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(message) => f.write_str(message),
            Self::Missing(key) => write!(f, "`{key}` is missing"),
            Self::Expected(wanted) => write!(f, "expected {wanted}"),
            _ => f.write_str("the value is not allowed here"),
        }
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Custom(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn unknown_variant(given: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownChoice(given.into(), known)
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(key.into(), known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Missing(key)
    }
}
