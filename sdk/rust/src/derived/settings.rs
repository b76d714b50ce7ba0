//! Reads the operator's settings into a struct.

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde_json::{Map, Value};

use super::fault::Fault;
use crate::{Result, input};

/// The settings, as a struct with a field for each. A setting that is not set has its schema's default.
pub fn settings<T: DeserializeOwned>() -> Result<T> {
    let mut names: &[&str] = &[];
    T::deserialize(FieldNames(&mut names)).ok();
    let set: Map<_, _> = names.iter().filter_map(|name| Some((name.to_string(), crate::setting(name)?))).collect();
    input::read(&Value::from(set).to_string(), super::parse).map_err(|error| error.about("the plugin's settings"))
}

/// Notes the names of a struct's fields and reads nothing. The host gives a setting only by its name.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Fault> {
        Err(Fault::Reported)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Fault> {
        *self.0 = names;
        Err(Fault::Reported)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
