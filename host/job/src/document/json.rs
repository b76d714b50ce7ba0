//! JSON, through serde_json.

use std::collections::BTreeMap;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::error::SyntaxError;
use super::limits::Tally;
use super::numbers;
use crate::path::{Trail, segments};

pub(super) fn parse(text: &str, tally: &mut Tally) -> Result<Value, SyntaxError> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let spellings = &mut Spellings { rest: text };
    let value = Counted { tally, spellings, trail: &Trail::Root, depth: 0 }.deserialize(&mut parser);
    value.and_then(|value| parser.end().map(|()| value)).map_err(|cause| {
        let whole = cause.to_string();
        let what = whole.rsplit_once(" at line ").map_or(whole.as_str(), |(what, _)| what);
        let (message, help) = match cause.classify() {
            Category::Data => (what.to_owned(), "make the definition simpler"),
            Category::Eof => ("the JSON ends too early".into(), "close every bracket and quote; was the file cut off?"),
            _ => (format!("this is not JSON: {what}"), "JSON needs double quotes, and has no comments or final commas"),
        };
        SyntaxError { position: Some((cause.line(), cause.column().max(1))), message, help: help.into() }
    })
}

/// Where `pointer` starts in `text`. Parses again, because only a file with problems needs to know.
pub(super) fn offset(text: &str, pointer: &str) -> usize {
    let mut here = text.trim_start();
    for segment in segments(pointer) {
        let child = if here.starts_with('[') {
            let items = serde_json::from_str::<Vec<&RawValue>>(here).unwrap_or_default();
            segment.parse::<usize>().ok().and_then(|index| items.get(index).copied())
        } else {
            serde_json::from_str::<BTreeMap<String, &RawValue>>(here).unwrap_or_default().remove(&segment)
        };
        let Some(child) = child else { break };
        here = child.get();
    }
    here.as_ptr().addr() - text.as_ptr().addr()
}

/// The numbers of a JSON text as they are written, in order. Serde gives only their values.
struct Spellings<'text> {
    rest: &'text str,
}

impl<'text> Iterator for Spellings<'text> {
    type Item = &'text str;

    /// Returns the next number's spelling.
    /// Called only when serde has read a number, so the text is valid JSON up to that number's end.
    fn next(&mut self) -> Option<&'text str> {
        let mut bytes = self.rest.bytes().enumerate();
        let mut is_in_string = false;
        let start = loop {
            match bytes.next()? {
                (_, b'"') => is_in_string = !is_in_string,
                (_, b'\\') => {
                    bytes.next();
                }
                (start, b'-' | b'0'..=b'9') if !is_in_string => break start,
                _ => {}
            }
        };
        let rest = self.rest.get(start..)?;
        let length = rest.bytes().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
        let (number, after) = rest.split_at(length);
        self.rest = after;
        Some(number)
    }
}

struct Counted<'a, 'text> {
    tally: &'a mut Tally,
    spellings: &'a mut Spellings<'text>,
    trail: &'a Trail<'a>,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Counted<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.tally.value(self.depth).map_err(D::Error::custom)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_numbers {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(self.spellings.next().and_then(numbers::parse).unwrap_or_else(|| value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for Counted<'_, '_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a JSON value")
    }

    visit_numbers!(visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        loop {
            let trail = &Trail::Index(self.trail, items.len());
            let seed = Counted { tally: self.tally, spellings: self.spellings, trail, depth: self.depth + 1 };
            match source.next_element_seed(seed)? {
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            Tally::key(&key).map_err(A::Error::custom)?;
            let trail = &Trail::Key(self.trail, &key);
            let seed = Counted { tally: self.tally, spellings: self.spellings, trail, depth: self.depth + 1 };
            let value = source.next_value_seed(seed)?;
            if map.contains_key(&key) {
                self.tally.repeated(&key, || trail.pointer());
            }
            map.insert(key, value);
        }
        Ok(map.into())
    }
}
