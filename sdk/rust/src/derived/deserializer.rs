//! Hands a [`Field`] to serde, less what is unresolved or has been found wrong.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::fault::Fault;
use crate::{Field, Value};

type Result<T> = std::result::Result<T, Fault>;

/// What the passes over one input have found so far, by JSON Pointer.
#[derive(Default)]
pub(super) struct Passes {
    failed: RefCell<BTreeSet<String>>,
    /// The objects whose unknown keys have been reported.
    checked: RefCell<BTreeSet<String>>,
}

impl Passes {
    /// Reads one value. A fault in it is reported, and later passes leave the value out.
    pub fn read<'a, T>(&'a self, field: &Field<'a>, read: impl FnOnce(Input<'a>) -> Result<T>) -> Result<T> {
        read(Input { field: field.clone(), passes: self }).map_err(|fault| self.record(field, fault))
    }

    fn record(&self, field: &Field<'_>, fault: Fault) -> Fault {
        if !matches!(fault, Fault::Inside) {
            fault.report(field, self.is_partial(field));
            self.failed.borrow_mut().insert(field.at().into());
        }
        Fault::Inside
    }

    pub fn has_failed(&self, field: &Field<'_>) -> bool {
        self.failed.borrow().contains(field.at())
    }

    /// Whether something inside `field` is left out.
    fn is_partial(&self, field: &Field<'_>) -> bool {
        let (count, children) = match field.value() {
            Value::Array(items) => (items.len(), field.items()),
            Value::Object(entries) => (entries.len(), field.entries().into_iter().map(|(_, child)| child).collect()),
            _ => return false,
        };
        children.len() < count || children.iter().any(|child| self.has_failed(child) || self.is_partial(child))
    }
}

pub(super) struct Input<'a> {
    field: Field<'a>,
    passes: &'a Passes,
}

impl<'a> Input<'a> {
    fn entries(&self, is_wanted: impl Fn(&str, &Value) -> bool) -> Result<Entries<'a>> {
        self.field.open_object().ok_or(Fault::Reported)?;
        let mut entries = self.field.entries();
        entries.retain(|(key, child)| is_wanted(key, child.value()) && !self.passes.has_failed(child));
        Ok(Entries { rest: entries.into_iter(), value: None, passes: self.passes })
    }

    fn items(&self) -> Result<Items<'a>> {
        self.field.value().as_array().or_else(|| self.field.mismatch("a list")).ok_or(Fault::Reported)?;
        let mut items = self.field.items();
        items.retain(|item| !self.passes.has_failed(item));
        Ok(Items { rest: items.into_iter(), passes: self.passes })
    }

    /// A whole number from `least` to `most`. YAML and JavaScript may write it as `3.0`.
    fn whole(&self, least: i128, most: i128) -> Result<i128> {
        let number = self.field.number().ok_or(Fault::Reported)?;
        #[expect(clippy::cast_possible_truncation, reason = "it is whole, and its range is checked next")]
        let rounded = (number.fract() == 0.0).then_some(number as i128);
        let exact = self.field.value().as_number().and_then(serde_json::Number::as_i128);
        let whole = exact.or(rounded).filter(|whole| (least..=most).contains(whole));
        whole.ok_or_else(|| Fault::Expected(format!("a whole number from {least} to {most}")))
    }
}

macro_rules! whole_numbers {
    ($($method:ident: $type:ty => $visit:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let whole = self.whole(<$type>::MIN.into(), <$type>::MAX.into())?;
            visitor.$visit(whole.try_into().unwrap_or_default())
        }
    )*};
}

impl<'de> Deserializer<'de> for Input<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.field.value() {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(whole)) => visitor.visit_i64(whole),
                _ => self.deserialize_f64(visitor),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    whole_numbers! {
        deserialize_u8: u8 => visit_u8,
        deserialize_u16: u16 => visit_u16,
        deserialize_u32: u32 => visit_u32,
        deserialize_u64: u64 => visit_u64,
        deserialize_i8: i8 => visit_i8,
        deserialize_i16: i16 => visit_i16,
        deserialize_i32: i32 => visit_i32,
        deserialize_i64: i64 => visit_i64,
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.field.boolean().ok_or(Fault::Reported)?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(self.field.number().ok_or(Fault::Reported)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.field.text().ok_or(Fault::Reported)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.field.value().is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut items = self.items()?;
        let count = items.rest.len();
        let value = visitor.visit_seq(&mut items)?;
        match items.rest.len() {
            0 => Ok(value),
            unread => Err(Fault::Expected(format!("a list of {}", count - unread))),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        // Without one of its items, the later ones would be read as the wrong type.
        if self.field.value().as_array().is_some_and(|all| self.items().is_ok_and(|it| it.rest.len() < all.len())) {
            return Err(Fault::Reported);
        }
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, length: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self.entries(|_, _| true)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Result<V::Value> {
        let entries = self.entries(|key, value| keys.contains(&key) && !value.is_null())?;
        if self.passes.checked.borrow_mut().insert(self.field.at().into()) {
            self.field.object(keys);
        }
        visitor.visit_map(entries)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.field.value() {
            Value::Object(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(|_, _| true)?))
            }
            _ => visitor.visit_enum(StrDeserializer::new(self.field.text().ok_or(Fault::Reported)?)),
        }
    }

    serde::forward_to_deserialize_any! { i128 u128 char bytes byte_buf unit unit_struct identifier ignored_any }
}

struct Items<'a> {
    rest: std::vec::IntoIter<Field<'a>>,
    passes: &'a Passes,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.rest.next().map(|item| self.passes.read(&item, |input| seed.deserialize(input))).transpose()
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a str, Field<'a>)>,
    /// The value of the key that was read last.
    value: Option<Field<'a>>,
    passes: &'a Passes,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        let key = self.passes.read(&value, |_| seed.deserialize(StrDeserializer::new(key)));
        self.value = Some(value);
        key.map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let value = self.value.take().ok_or_else(|| Fault::Custom("a value was read before its key".into()))?;
        self.passes.read(&value, |input| seed.deserialize(input))
    }
}
