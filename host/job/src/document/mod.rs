//! Reads JSON or YAML into one value, within limits, and finds the line of any place in it.

mod error;
mod json;
mod limits;
pub(crate) mod numbers;
mod yaml;

use berth_fields::Problem;
use serde_json::Value;

pub use self::error::SyntaxError;
pub use self::limits::MAX_BYTES;
use self::limits::Tally;
use self::numbers::Reading;
use crate::text;

/// A parsed file.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    /// What was odd but readable.
    pub warnings: Vec<Problem>,
    places: Places,
}

#[derive(Debug)]
enum Places {
    Json(String),
    Yaml(yaml::NodeSpan),
}

impl Document {
    /// Parses a JSON or YAML file.
    /// The ending of `name` picks the format. Without a known one, the first character does.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, SyntaxError> {
        if bytes.len() > MAX_BYTES {
            return Err(SyntaxError::of_file(
                format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20),
                "keep data out of the definition: put it in an image or a resource",
            ));
        }
        let text = text::decode(bytes)
            .map_err(|cause| SyntaxError::of_file(cause.to_string(), "a job definition is JSON or YAML text"))?;
        if text.trim().is_empty() {
            return Err(SyntaxError::of_file("the file is empty", "write a job definition, with an `ops` list"));
        }
        let is_json = match name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase()).as_deref() {
            Some("json") => true,
            Some("yaml" | "yml") => false,
            _ => text.trim_start().starts_with(['{', '[']),
        };
        let mut tally = Tally::default();
        let hinted = |error: SyntaxError| SyntaxError {
            help: error.position.and_then(|(line, _)| text::paste_hint(&text, line)).unwrap_or(error.help),
            ..error
        };
        let (mut value, places) = if is_json {
            (json::parse(&text, &mut tally).map_err(hinted)?, Places::Json(text))
        } else {
            let (value, place) = yaml::parse(&text, &mut tally).map_err(hinted)?;
            (value, Places::Yaml(place))
        };
        // YAML's authors leave text unquoted, as in `revision: 1.10`; JSON's cannot.
        numbers::settle(&mut value, if is_json { Reading::Number } else { Reading::Text });
        Ok(Self { value, warnings: tally.warnings, places })
    }

    /// The line and column of `pointer`, or of the nearest thing around it that exists.
    pub fn locate(&self, pointer: &str) -> (usize, usize) {
        match &self.places {
            Places::Json(text) => text::position(text, json::offset(text, pointer)),
            Places::Yaml(place) => place.locate(pointer),
        }
    }
}

/// Reads JSON from a job's output under a file's limits. Its [`numbers`] are not settled yet.
pub(crate) fn parse_json(text: &str) -> Option<Value> {
    json::parse(text, &mut Tally::default()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(name: &str, text: &str) -> Result<Document, SyntaxError> {
        Document::parse(name, text.as_bytes())
    }

    #[test]
    fn places_have_lines_in_both_formats() {
        let json = parse("-", "{\n \"ops\": [\n  {},\n  {\"é/\": 1,\n   \"b\": 2}\n ]\n}").unwrap();
        let yaml = parse("-", "# job\nops:\n  - {}\n  - é/: 1\n    b: 2\n").unwrap();
        assert_eq!(json.value, yaml.value);
        for document in [json, yaml] {
            let lines = ["/ops/0", "/ops/1/é~1", "/ops/1/b", "/ops/1/missing"].map(|at| document.locate(at).0);
            assert_eq!(lines, [3, 4, 5, 4]);
        }
    }

    #[test]
    fn yaml_keeps_the_text_of_numbers_that_would_change() {
        let text = "[1, -2.5, 1.10, 007, 1e3, true, ~, '1', no, !!str 5]";
        let expected = json!([1, -2.5, "1.10", "007", "1e3", true, null, "1", "no", "5"]);
        assert_eq!(parse("a.yml", text).unwrap().value, expected);
    }

    #[test]
    fn yaml_aliases_and_merges_work() {
        let document = parse("a.yaml", "a: &x {p: 1, q: 2}\nb:\n  q: 3\n  <<: *x\nc: *x").unwrap();
        assert_eq!(document.value, json!({"a": {"p": 1, "q": 2}, "b": {"q": 3, "p": 1}, "c": {"p": 1, "q": 2}}));
    }

    #[test]
    fn bombs_are_refused() {
        let deep = "[".repeat(10_000) + &"]".repeat(10_000);
        assert!(parse("a.json", &deep).unwrap_err().message.contains("nested deeper"));
        assert!(parse("a.yaml", &deep).unwrap_err().message.contains("nested deeper"));
        assert!(parse("a.yaml", &"- ".repeat(10_000)).unwrap_err().message.contains("nested deeper"));
        let doubling = |seed: &str| {
            let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
            parse("a.yaml", &format!("a0: &a0 {seed}\n{}", levels.collect::<String>())).unwrap_err().message
        };
        assert!(doubling("x").contains("more values"));
        assert!(doubling(&"x".repeat(100_000)).contains("aliases"));
    }

    #[test]
    fn a_repeated_key_is_a_warning() {
        for (name, text) in [("a.json", r#"{"e": [{"A": 1, "A": 2}]}"#), ("a.yaml", "e:\n- A: 1\n  A: 2")] {
            let document = parse(name, text).unwrap();
            assert_eq!(document.value, json!({"e": [{"A": 2}]}));
            assert_eq!(document.warnings[0].at, "/e/0/A");
        }
    }

    #[test]
    fn syntax_errors_have_a_position() {
        assert_eq!(parse("a.json", "{\n\"a\": 1,\n}").unwrap_err().position, Some((3, 1)));
        assert_eq!(parse("a.yaml", "a: 1\n---\nb: 2").unwrap_err().position, Some((3, 1)));
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![any::<i32>().prop_map(Value::from), "[a-zé\"/~ :#]{0,6}".prop_map(Value::from)];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("[a-z/~]{0,3}", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn json_reads_the_same_through_both_parsers(value in any_value()) {
            for name in ["a.json", "a.yaml"] {
                prop_assert_eq!(&parse(name, &format!("{value:#}")).unwrap().value, &value);
            }
        }

        #[test]
        fn any_text_gives_a_value_or_a_message(text in "[-a1 \n:{}\\[\\],\"&*<|>?!é]{0,40}") {
            for name in ["a.json", "a.yaml"] {
                match parse(name, &text) {
                    Ok(document) => prop_assert!(document.locate("/a/0").0 <= text.lines().count() + 1),
                    Err(error) => prop_assert!(!error.message.is_empty()),
                }
            }
        }
    }
}
