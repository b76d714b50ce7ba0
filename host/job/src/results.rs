//! An op's `results`: JavaScript regular expressions, tried once on each log entry.
//!
//! Matching can take for ever, so the node calls [`Matcher::apply`] only in a process that it can kill.

use berth_fields::{Field, quote};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::stream::Stream;

const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 4096;

/// A whole match or a capture group; `None` is a group that took no part.
pub type Match = Option<String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pattern {
    pub name: String,
    pub regex: String,
    pub streams: Vec<Stream>,
}

/// One of an op's results: what a pattern matched, why it could not be matched, or what a plugin has set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Extracted {
    #[schema(value_type = Vec<Option<String>>)]
    Matches(Vec<Match>),
    /// Stands in place of the list, as on a Nosana node.
    Failed(String),
    /// An object that the op's plugin has set.
    #[schema(value_type = Object)]
    Set(serde_json::Map<String, serde_json::Value>),
}

pub struct Matcher(regress::Regex);

impl Matcher {
    /// Compiles a regex. The error is worded as JavaScript's.
    pub fn new(regex: &str) -> Result<Self, String> {
        // Nosana reads a lone `*` as any number of slashes.
        let regex = if regex == "*" { "/*" } else { regex };
        regress::Regex::new(regex)
            .map(Self)
            .map_err(|cause| format!("SyntaxError: Invalid regular expression: /{regex}/: {cause}"))
    }

    /// Appends the first match in `entry`, and then each of its groups.
    pub fn apply(&self, entry: &str, matches: &mut Vec<Match>) {
        if let Some(found) = self.0.find(entry) {
            matches.extend(found.groups().map(|range| entry.get(range?).map(String::from)));
        }
    }
}

pub(crate) fn read(field: &Field<'_>) -> Vec<Pattern> {
    let entries = field.entries();
    if entries.len() > MAX_PATTERNS {
        field.error(format!("an op may have at most {MAX_PATTERNS} results"), "print JSON, and match that once");
        return Vec::new();
    }
    let present = entries.iter().filter(|(_, field)| !field.value().is_null());
    present.filter_map(|(name, field)| read_pattern(name, field)).collect()
}

fn read_pattern(name: &str, field: &Field<'_>) -> Option<Pattern> {
    let (regex_field, streams) = if field.value().is_object() {
        let object = field.object(&["regex", "logType"])?;
        let streams = object.get("logType").map(|types| read_streams(&types));
        (object.require("regex")?, streams)
    } else {
        (field.clone(), None)
    };
    let regex = regex_field.text()?;
    if regex.len() > MAX_PATTERN_BYTES {
        return regex_field.fail(format!("the pattern is longer than {MAX_PATTERN_BYTES} bytes"), "shorten it");
    }
    if let Err(cause) = Matcher::new(regex) {
        let cause = cause.rsplit_once("/: ").map_or(cause.as_str(), |(_, cause)| cause);
        regex_field.warn(
            format!("{} is not a JavaScript regular expression: {cause}", quote(regex)),
            "correct it; until then the result holds this error in place of matches",
        );
    }
    Some(Pattern { name: name.into(), regex: regex.into(), streams: streams.unwrap_or_else(|| Stream::ALL.into()) })
}

fn read_streams(field: &Field<'_>) -> Vec<Stream> {
    // A Nosana node knows `stdin` too, and logs nothing under it.
    if field.value().as_array().is_some_and(|names| names.iter().all(|name| name == "stdin")) {
        field.warn("`logType` names no output, so nothing will match", "list `stdout`, `stderr` or `nodeerr`");
    }
    let items = field.items();
    let names: Vec<&str> =
        items.iter().filter_map(|item| item.one_of(&["stdin", "stdout", "stderr", "nodeerr"])).collect();
    Stream::ALL.into_iter().filter(|stream| names.contains(&stream.name())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn extract(regex: &str) -> Value {
        let matcher = Matcher::new(regex).unwrap();
        let mut matches = Vec::new();
        ["a=1 a=2\n", "b\n"].iter().for_each(|entry| matcher.apply(entry, &mut matches));
        json!(matches)
    }

    #[test]
    fn matches_as_javascript_does() {
        assert_eq!(extract(r"(?<=a=)\d+"), json!(["1"]));
        assert_eq!(extract(r"a=(\d+)"), json!(["a=1", "1"]));
        assert_eq!(extract("(x)?a"), json!(["a", null]));
        assert_eq!(extract(".*"), json!(["a=1 a=2", "b"]));
        assert_eq!(extract(r"\d+$"), json!([]));
        assert_eq!(extract("*"), json!(["", ""]));
        assert!(Matcher::new("(").err().unwrap().starts_with("SyntaxError: Invalid regular expression: /(/: "));
    }

    #[test]
    fn a_result_with_no_stream_is_a_warning_and_a_null_one_is_absent() {
        let reader = berth_fields::Reader::default();
        let results = json!({"a": {"regex": ".", "logType": []}, "b": {"regex": ".", "logType": ["stdin"]}, "c": null});
        let streams: Vec<usize> = read(&reader.root(&results)).iter().map(|pattern| pattern.streams.len()).collect();
        assert_eq!(streams, [0, 0]);
        let problems: Vec<_> = reader.take_problems().into_iter().map(|it| (it.is_error(), it.at)).collect();
        assert_eq!(problems, [(false, "/a/logType".to_owned()), (false, "/b/logType".to_owned())]);
    }

    #[test]
    fn the_deepest_allowed_patterns_compile_or_fail_cleanly() {
        let half = MAX_PATTERN_BYTES / 2;
        assert!(Matcher::new(&("(".repeat(half) + &")".repeat(half))).is_err());
        assert!(Matcher::new(&"a|".repeat(half)).is_ok());
    }
}
