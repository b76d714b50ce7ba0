//! Reads an untrusted schema within limits, and puts a copy of its target in the place of each `$ref`.
//!
//! The limits count the copies, so a few lines that refer to each other cannot stand for a huge schema.

use berth_fields::quote;
use serde_json::{Map, Value};

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_INLINED_BYTES: usize = 256 << 10;
const MAX_JSON_DEPTH: usize = 48;
/// How deep schemas may lie inside each other. A `$ref` counts as a level.
const MAX_DEPTH: usize = 24;
const MAX_SUBSCHEMAS: usize = 2000;
/// A check of the schema's own defaults and examples may give an error for each of its parts and each of their values.
const MAX_PARTS_TIMES_VALUES: usize = 200_000;
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 512;
const MAX_COMPILED_PATTERN_BYTES: usize = 64 << 10;

const WITH_ONE_SCHEMA: [&str; 11] = [
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const WITH_LIST_OF_SCHEMAS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const WITH_SCHEMAS_BY_NAME: [&str; 3] = ["dependentSchemas", "patternProperties", "properties"];
/// These serve only references and the choice of a draft.
const DROPPED: [&str; 9] =
    ["$anchor", "$comment", "$defs", "$dynamicAnchor", "$id", "$ref", "$schema", "$vocabulary", "definitions"];
const REFUSED: [&str; 4] = ["$dynamicRef", "$recursiveRef", "additionalItems", "dependencies"];
/// The keywords that describe a value and do not restrict it.
pub(super) const ANNOTATIONS: [&str; 5] = ["title", "description", "default", "examples", "deprecated"];

pub(super) fn inlined(text: &str) -> Result<Value, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!("is larger than {} KiB", MAX_TEXT_BYTES >> 10));
    }
    let text = text.trim_start_matches('\u{FEFF}');
    let root: Value = serde_json::from_str(text).map_err(|cause| format!("is not JSON: {cause}"))?;
    if json_depth(&root) > MAX_JSON_DEPTH {
        return Err(format!("has JSON that is more than {MAX_JSON_DEPTH} levels deep"));
    }
    let mut inliner =
        Inliner { root: &root, open_references: Vec::new(), subschemas: 0, patterns: 0, values: 0, bytes: 0 };
    let schema = inliner.schema(&root, 1)?;
    if inliner.subschemas * inliner.values > MAX_PARTS_TIMES_VALUES {
        return Err("has defaults and examples that are too large for a schema of its size".into());
    }
    Ok(schema)
}

fn count_values(value: &Value) -> usize {
    let items = value.as_array().into_iter().flatten();
    let values = value.as_object().into_iter().flat_map(Map::values);
    1 + items.chain(values).map(count_values).sum::<usize>()
}

fn json_depth(value: &Value) -> usize {
    let items = value.as_array().into_iter().flatten();
    let values = value.as_object().into_iter().flat_map(Map::values);
    1 + items.chain(values).map(json_depth).max().unwrap_or(0)
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references whose targets are being copied.
    open_references: Vec<&'a str>,
    subschemas: usize,
    patterns: usize,
    /// How many values its defaults and examples hold.
    values: usize,
    bytes: usize,
}

impl<'a> Inliner<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        self.subschemas += 1;
        if self.subschemas > MAX_SUBSCHEMAS {
            return Err(format!("has more than {MAX_SUBSCHEMAS} parts, if each `$ref` counts as its target"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("is more than {MAX_DEPTH} schemas deep"));
        }
        let Some(keywords) = schema.as_object() else { return self.copy(schema) };
        let mut own = Map::new();
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| !DROPPED.contains(&keyword.as_str())) {
            self.spend(keyword.len())?;
            own.insert(keyword.clone(), self.keyword(keyword, value, depth + 1)?);
        }
        match keywords.get("$ref") {
            Some(reference) => Ok(joined(self.target(reference, depth + 1)?, own)),
            None => Ok(own.into()),
        }
    }

    fn keyword(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Result<Value, String> {
        match value {
            _ if REFUSED.contains(&keyword) => Err(format!("uses `{keyword}`, which Berth does not take")),
            _ if WITH_ONE_SCHEMA.contains(&keyword) => self.schema(value, depth),
            Value::Array(schemas) if WITH_LIST_OF_SCHEMAS.contains(&keyword) => {
                schemas.iter().map(|schema| self.schema(schema, depth)).collect()
            }
            Value::Object(schemas) if WITH_SCHEMAS_BY_NAME.contains(&keyword) => {
                let mut copies = Map::new();
                for (name, schema) in schemas {
                    self.spend(name.len())?;
                    if keyword == "patternProperties" {
                        self.check_pattern(name)?;
                    }
                    copies.insert(name.clone(), self.schema(schema, depth)?);
                }
                Ok(copies.into())
            }
            _ if matches!(keyword, "default" | "examples") => {
                self.values += count_values(value);
                self.copy(value)
            }
            Value::String(pattern) if keyword == "pattern" => {
                self.check_pattern(pattern)?;
                self.copy(value)
            }
            _ => self.copy(value),
        }
    }

    fn target(&mut self, reference: &'a Value, depth: usize) -> Result<Value, String> {
        let reference = reference.as_str().ok_or("has a `$ref` that is not text")?;
        let fault = |what| format!("has the `$ref` {}, which {what}", quote(reference));
        let fragment = reference.strip_prefix('#').ok_or_else(|| fault("points outside it"))?;
        let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        let target = self.root.pointer(&pointer).ok_or_else(|| fault("is no JSON Pointer to a part of it"))?;
        if self.open_references.contains(&reference) {
            return Err(fault("leads back to itself"));
        }
        self.open_references.push(reference);
        let copy = self.schema(target, depth);
        self.open_references.pop();
        copy
    }

    /// Takes only what can be matched in linear time, by a small program.
    fn check_pattern(&mut self, pattern: &str) -> Result<(), String> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(format!("has more than {MAX_PATTERNS} patterns"));
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("has a pattern of more than {MAX_PATTERN_BYTES} bytes"));
        }
        let compiled = regex_lite::RegexBuilder::new(pattern).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
        compiled.map(drop).map_err(|cause| format!("has the pattern {}, which is refused: {cause}", quote(pattern)))
    }

    fn copy(&mut self, value: &Value) -> Result<Value, String> {
        self.spend(value.to_string().len()).map(|()| value.clone())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MAX_INLINED_BYTES {
            return Err(format!("is larger than {} KiB, if each `$ref` counts as its target", MAX_INLINED_BYTES >> 10));
        }
        Ok(())
    }
}

/// One schema for a `$ref`'s target and the keywords beside the `$ref`.
fn joined(target: Value, mut beside: Map<String, Value>) -> Value {
    let only_describes = |keyword: &String| ANNOTATIONS.contains(&keyword.as_str()) || keyword.starts_with("x-");
    match target {
        Value::Object(mut target) if beside.keys().all(only_describes) => {
            target.extend(beside);
            target.into()
        }
        target => {
            if let Value::Array(all) = beside.entry("allOf").or_insert(Value::Array(Vec::new())) {
                all.push(target);
            }
            beside.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::inlined;

    #[test]
    fn a_small_text_that_would_take_long_to_check_is_refused() {
        let with = |zeros| json!({"items": {"allOf": vec![false; 1900]}, "default": vec![0; zeros]}).to_string();
        assert!(inlined(&with(10)).is_ok());
        assert!(inlined(&with(25_000)).unwrap_err().contains("too large for a schema of its size"));
        let long = json!({"pattern": format!("[{}]", "\\s".repeat(300))}).to_string();
        assert!(inlined(&long).unwrap_err().contains("more than 512 bytes"));
    }
}
