//! Typed access to one place in a JSON value.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use crate::{MERGE_MARKERS, Problem, Reader, child_pointer, quote, suggest};

/// A value and its place.
#[derive(Debug, Clone)]
pub struct Field<'a> {
    reader: &'a Reader,
    at: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(crate) fn new(reader: &'a Reader, at: String, value: &'a Value) -> Self {
        Self { reader, at, value }
    }

    /// The JSON Pointer to this place.
    pub fn at(&self) -> &str {
        &self.at
    }

    /// The value, unchecked.
    pub fn value(&self) -> &'a Value {
        self.value
    }

    /// Records an error here, and gives `None` to return.
    pub fn fail<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.error(message, help);
        None
    }

    /// Records an error here.
    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) {
        self.reader.report(Problem::error(&self.at, message, help));
    }

    /// Records a warning here.
    pub fn warn(&self, message: impl Into<String>, help: impl Into<String>) {
        self.reader.report(Problem::warning(&self.at, message, help));
    }

    /// Records that the value has the wrong type. The value may be a secret, so only its type is named.
    pub fn mismatch<T>(&self, expected: &str) -> Option<T> {
        let found = match self.value {
            Value::Null => "null",
            Value::Bool(_) => "true or false",
            Value::Number(_) => "a number",
            Value::String(_) => "text",
            Value::Array(_) => "a list",
            Value::Object(_) => "an object",
        };
        let help = match self.value {
            Value::Bool(_) | Value::Number(_) if expected.starts_with("text") => "put the value in quotes".into(),
            Value::String(_) if !expected.contains("list") && !expected.contains("object") => {
                format!("write {expected} here, without quotes")
            }
            _ => format!("write {expected} here"),
        };
        self.fail(format!("expected {expected}, found {found}"), help)
    }

    /// A string.
    pub fn text(&self) -> Option<&'a str> {
        self.value.as_str().or_else(|| self.mismatch("text"))
    }

    /// A string, or a number or boolean written out.
    pub fn scalar_text(&self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(self.value.to_string()),
            _ => self.mismatch("text"),
        }
    }

    /// One of the `choices`.
    pub fn one_of(&self, choices: &[&str]) -> Option<&'a str> {
        let text = self.text()?;
        if choices.contains(&text) {
            return Some(text);
        }
        self.fail(format!("{} is not allowed here", quote(text)), suggest(text, choices))
    }

    /// `true` or `false`.
    pub fn boolean(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.mismatch("true or false"))
    }

    /// Any number.
    pub fn number(&self) -> Option<f64> {
        self.value.as_f64().or_else(|| self.mismatch("a number"))
    }

    /// A whole number within `range`.
    pub fn whole<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<u64> + PartialOrd + std::fmt::Display,
    {
        let number = self.number()?;
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked to be whole and positive")]
        let whole = (number >= 0.0 && number.fract() == 0.0).then_some(number as u64);
        whole.and_then(|whole| T::try_from(whole).ok()).filter(|whole| range.contains(whole)).or_else(|| {
            let help = format!("use a whole number from {} to {}", range.start(), range.end());
            self.fail(format!("{} is out of range", self.value), help)
        })
    }

    /// The items of a list, less the unresolved ones.
    pub fn items(&self) -> Vec<Field<'a>> {
        let items = self.value.as_array().or_else(|| self.mismatch("a list")).into_iter().flatten();
        items.enumerate().filter_map(|(index, item)| self.child(&index.to_string(), item)).collect()
    }

    /// The items of a list, or any other value as the only item.
    pub fn one_or_many(&self) -> Vec<Field<'a>> {
        if self.value.is_array() { self.items() } else { vec![self.clone()] }
    }

    /// The entries of an object whose keys are free, less the unresolved ones.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let entries = self.value.as_object().or_else(|| self.mismatch("an object")).into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), self.child(key, value)?))).collect()
    }

    /// An object that may hold any keys.
    pub fn open_object(&self) -> Option<Object<'a>> {
        let map = self.value.as_object().or_else(|| self.mismatch("an object"))?;
        Some(Object { field: self.clone(), map })
    }

    /// An object that may hold only the `known` keys.
    pub fn object(&self, known: &[&str]) -> Option<Object<'a>> {
        let object = self.open_object()?;
        for key in object.map.keys().filter(|key| !known.contains(&key.as_str()) && !self.is_pending_merge(key)) {
            let message = format!("unknown key {}", quote(key));
            self.reader.report(Problem::error(child_pointer(&self.at, key), message, suggest(key, known)));
        }
        Some(object)
    }

    fn is_pending_merge(&self, key: &str) -> bool {
        MERGE_MARKERS.contains(&key) && self.reader.unresolved.contains(&child_pointer(&self.at, key))
    }

    fn child(&self, key: &str, value: &'a Value) -> Option<Field<'a>> {
        let at = child_pointer(&self.at, key);
        (!self.reader.unresolved.contains(&at)).then(|| Field::new(self.reader, at, value))
    }
}

/// An object whose keys have been checked.
#[derive(Debug, Clone)]
pub struct Object<'a> {
    field: Field<'a>,
    map: &'a Map<String, Value>,
}

impl<'a> Object<'a> {
    /// The value of `key`, unless it is absent, `null` or unresolved.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.field.child(key, self.map.get(key).filter(|value| !value.is_null())?)
    }

    /// Whether `key` has a value, or may still get one when the op starts.
    pub fn may_have(&self, key: &str) -> bool {
        self.map.get(key).is_some_and(|value| !value.is_null())
            || MERGE_MARKERS.iter().any(|marker| self.field.is_pending_merge(marker))
    }

    /// Like [`Object::get`], but a missing key is an error.
    pub fn require(&self, key: &str) -> Option<Field<'a>> {
        if !self.may_have(key) {
            let at = child_pointer(&self.field.at, key);
            self.field.reader.report(Problem::error(at, format!("`{key}` is missing"), format!("add `{key}` here")));
        }
        self.get(key)
    }

    /// The text at `key`, if there is any.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.text()
    }

    /// The boolean at `key`; absent means `false`.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(|field| field.boolean()).unwrap_or(false)
    }

    /// The items of the list at `key`; absent means none.
    pub fn items(&self, key: &str) -> Vec<Field<'a>> {
        self.get(key).map(|field| field.items()).unwrap_or_default()
    }

    /// The entries of the object at `key`; absent means none.
    pub fn entries(&self, key: &str) -> Vec<(&'a str, Field<'a>)> {
        self.get(key).map(|field| field.entries()).unwrap_or_default()
    }
}
