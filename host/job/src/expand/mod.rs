//! Replaces the literals and markers in an op's `args`.
//!
//! Invariants: text with no literal comes out as it went in, and what a literal gives is never scanned again.

mod preview;
#[cfg(test)]
mod tests;

use berth_fields::MERGE_MARKERS;
use serde_json::{Map, Value};

use crate::document::{MAX_BYTES, numbers, parse_json};
use crate::literal::{Literal, Target, split_first};
use crate::path::Trail;
pub use preview::preview;

const REMOVE_IF_EMPTY: &str = "__remove-if-empty__";

/// What a literal stands for.
pub enum Found {
    /// Text, which stays text whatever it looks like.
    Text(String),
    /// A result. A match that is a JSON list or object counts as that.
    Matches(Vec<String>),
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum ExpandError {
    #[error("{0}")]
    Unresolved(String),
    #[error("the marker at args{at} needs {wanted}")]
    Marker { at: String, wanted: &'static str },
    #[error("the literals in `args` expand to more than the limit of {} MiB; pass large data in a volume", MAX_BYTES >> 20)]
    TooLarge,
}

pub fn expand(
    args: &Map<String, Value>,
    lookup: &dyn Fn(Target<'_>) -> Option<Found>,
) -> Result<Map<String, Value>, ExpandError> {
    let mut args = args.clone();
    let mut removable = Vec::new();
    for (key, value) in &mut args {
        if let Value::Array(items) = value
            && let Some(index) = items.iter().position(|item| item == REMOVE_IF_EMPTY)
        {
            items.remove(index);
            removable.push(key.clone());
        }
    }
    let mut expanded = Expander { lookup, added_bytes: 0 }.object(&args, &Trail::Root)?;
    expanded.retain(|key, value| !(value.as_array().is_some_and(Vec::is_empty) && removable.contains(key)));
    numbers::settle_args(&mut expanded);
    Ok(expanded)
}

/// The key and source of a marker that is a whole item of a list.
fn splice_marker(item: &Value) -> Option<(&'static str, &Value)> {
    let object = item.as_object()?;
    let marker = MERGE_MARKERS.into_iter().find(|marker| object.contains_key(*marker))?;
    object.keys().all(|key| key == marker || key == "chunked").then_some((marker, object.get(marker)?))
}

fn as_json(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['[', '{']).then(|| parse_json(text)).flatten()
}

fn json_or_text(text: String) -> Value {
    as_json(&text).unwrap_or(Value::String(text))
}

fn flatten(value: Value, into: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| flatten(item, into)),
        other => into.push(other),
    }
}

fn words(matches: Vec<String>) -> String {
    let mut flat = Vec::new();
    for text in matches {
        flatten(as_json(&text).filter(Value::is_array).unwrap_or(Value::String(text)), &mut flat);
    }
    let word = |value| if let Value::String(text) = value { text } else { numbers::to_json(&value) };
    flat.into_iter().map(word).collect::<Vec<_>>().join(" ")
}

struct Expander<'a> {
    lookup: &'a dyn Fn(Target<'_>) -> Option<Found>,
    added_bytes: usize,
}

impl Expander<'_> {
    fn find(&mut self, literal: Literal<'_>) -> Result<Found, ExpandError> {
        let found =
            (self.lookup)(literal.target).ok_or_else(|| ExpandError::Unresolved(literal.unresolved_message()))?;
        self.added_bytes += match &found {
            Found::Text(text) => text.len(),
            Found::Matches(matches) => matches.iter().map(|text| text.len() + 1).sum(),
        };
        if self.added_bytes > MAX_BYTES { Err(ExpandError::TooLarge) } else { Ok(found) }
    }

    fn value(&mut self, value: &Value, trail: &Trail<'_>) -> Result<Value, ExpandError> {
        Ok(match value {
            Value::String(text) => match Literal::whole(text).map(|literal| self.find(literal)).transpose()? {
                Some(Found::Text(text)) => text.into(),
                Some(Found::Matches(matches)) => {
                    <[String; 1]>::try_from(matches).map_or_else(|many| words(many).into(), |[one]| json_or_text(one))
                }
                None => self.embedded(text)?.into(),
            },
            Value::Array(items) => self.list(items, trail)?.into(),
            Value::Object(object) => self.object(object, trail)?.into(),
            other => other.clone(),
        })
    }

    fn embedded(&mut self, mut text: &str) -> Result<String, ExpandError> {
        let mut expanded = String::new();
        while let Some((before, literal, after)) = split_first(text) {
            expanded += before;
            expanded += &match self.find(literal)? {
                Found::Text(text) => text,
                Found::Matches(matches) => words(matches),
            };
            text = after;
        }
        Ok(expanded + text)
    }

    fn list(&mut self, items: &[Value], trail: &Trail<'_>) -> Result<Vec<Value>, ExpandError> {
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let trail = &Trail::Index(trail, index);
            if let Some((marker, source)) = splice_marker(item) {
                let chunked = item.get("chunked") == Some(&Value::Bool(true));
                for value in self.source(source, chunked, &Trail::Key(trail, marker))? {
                    list.extend(if let Value::Array(items) = value { items } else { vec![value] });
                }
            } else if let Some(literal) = item.as_str().and_then(Literal::whole) {
                match self.find(literal)? {
                    Found::Text(text) => list.push(text.into()),
                    Found::Matches(matches) => {
                        matches.into_iter().for_each(|text| flatten(json_or_text(text), &mut list))
                    }
                }
            } else {
                list.push(self.value(item, trail)?);
            }
        }
        Ok(list)
    }

    fn object(&mut self, object: &Map<String, Value>, trail: &Trail<'_>) -> Result<Map<String, Value>, ExpandError> {
        let mut expanded = Map::new();
        let mut merged = Map::new();
        for (key, value) in object {
            let trail = &Trail::Key(trail, key);
            if !MERGE_MARKERS.contains(&key.as_str()) {
                expanded.insert(key.clone(), self.value(value, trail)?);
                continue;
            }
            let misuse = |wanted| ExpandError::Marker { at: trail.pointer(), wanted };
            match (key.as_str(), <[Value; 1]>::try_from(self.source(value, false, trail)?)) {
                ("__spread__", Ok([Value::Object(entries)])) => merged.extend(entries),
                ("__spread__", _) => return Err(misuse("exactly one match, which is a JSON object")),
                (_, Ok([Value::Array(pairs)])) => {
                    for pair in pairs {
                        let key = pair.get("key").and_then(Value::as_str);
                        let key = key.ok_or_else(|| misuse("a `key`, as text, in every pair"))?;
                        merged.insert(key.into(), pair.get("value").cloned().unwrap_or_else(|| "".into()));
                    }
                }
                _ => return Err(misuse("exactly one match, which is a JSON list of {\"key\", \"value\"}")),
            }
        }
        expanded.extend(merged);
        Ok(expanded)
    }

    /// What a marker takes its values from: one value for each match.
    fn source(&mut self, source: &Value, chunked: bool, trail: &Trail<'_>) -> Result<Vec<Value>, ExpandError> {
        let Value::String(text) = source else { return Ok(vec![self.value(source, trail)?]) };
        let texts = match Literal::whole(text).map(|literal| self.find(literal)).transpose()? {
            Some(Found::Matches(matches)) => matches,
            Some(Found::Text(text)) => vec![text],
            None => vec![self.embedded(text)?],
        };
        if !chunked || texts.is_empty() {
            return Ok(texts.into_iter().map(json_or_text).collect());
        }
        let list = as_json(&texts.concat()).filter(Value::is_array);
        let wanted = "matches that together are one JSON list";
        list.map(|list| vec![list]).ok_or_else(|| ExpandError::Marker { at: trail.pointer(), wanted })
    }
}
