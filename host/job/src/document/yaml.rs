//! YAML, built from saphyr's events so that every value keeps its line and aliases have a budget.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};
use serde_json::{Map, Value};

use super::error::SyntaxError;
use super::limits::{MAX_BYTES, MAX_DEPTH, Tally};
use super::numbers;
use crate::path::{Trail, segments};

/// Where a value is written, and where its children are.
#[derive(Debug)]
pub(super) struct NodeSpan {
    position: (usize, usize),
    children: HashMap<String, NodeSpan>,
}

impl NodeSpan {
    pub(super) fn locate(&self, pointer: &str) -> (usize, usize) {
        let mut here = self;
        for segment in segments(pointer) {
            let Some(child) = here.children.get(&segment) else { break };
            here = child;
        }
        here.position
    }
}

pub(super) fn parse(text: &str, tally: &mut Tally) -> Result<(Value, NodeSpan), SyntaxError> {
    let mut builder = Builder { events: Parser::new_from_str(text), tally, anchors: HashMap::new(), copied_bytes: 0 };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentEnd, _) => {}
            (Event::DocumentStart(_), _) => {}
            // What follows a last `---`.
            (Event::Scalar(text, ..), span) if document.is_some() && (text.is_empty() || span.is_empty()) => {}
            (_, span) if document.is_some() => {
                return Err(error(span, "the file holds a second YAML document", "keep one job in each file"));
            }
            (event, span) => document = Some(builder.node(event, span, &Trail::Root, 0)?),
        }
    }
    document.ok_or_else(|| SyntaxError::of_file("the file holds only comments", "add an `ops` list"))
}

fn position(span: Span) -> (usize, usize) {
    (span.start.line(), span.start.col() + 1)
}

fn error(span: Span, message: impl Into<String>, help: &str) -> SyntaxError {
    SyntaxError { position: Some(position(span)), message: message.into(), help: help.into() }
}

fn too_much(span: Span) -> impl FnOnce(String) -> SyntaxError {
    move |message| error(span, message, "make the definition simpler")
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    tally: &'a mut Tally,
    anchors: HashMap<usize, Value>,
    copied_bytes: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), SyntaxError> {
        let event = self.events.next().ok_or_else(|| SyntaxError::of_file("the YAML ends too early", "complete it"))?;
        event.map_err(|cause| {
            let span = Span::empty(*cause.marker());
            if cause.info().contains("recursion") {
                return too_much(span)(format!("values are nested deeper than the limit of {MAX_DEPTH}"));
            }
            let help = "indent with spaces, and quote text that holds `: ` or starts with `%`, `*` or `{`";
            error(span, format!("this is not YAML: {}", cause.info()), help)
        })
    }

    fn node(
        &mut self,
        event: Event<'a>,
        span: Span,
        trail: &Trail<'_>,
        depth: usize,
    ) -> Result<(Value, NodeSpan), SyntaxError> {
        self.tally.value(depth).map_err(too_much(span))?;
        let mut place = NodeSpan { position: position(span), children: HashMap::new() };
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                (if is_text { text.as_ref().into() } else { plain_scalar(&text) }, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(&mut place, trail, depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(&mut place, trail, depth)?, anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned();
                let value = value.ok_or_else(|| error(span, "an alias refers to what holds it", "remove the alias"))?;
                self.charge_copy(&value, depth).map_err(too_much(span))?;
                (value, 0)
            }
            _ => return Err(error(span, "this is not YAML: a value is missing", "complete it")),
        };
        if anchor != 0 {
            self.charge_copy(&value, depth).map_err(too_much(span))?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok((value, place))
    }

    fn sequence(&mut self, place: &mut NodeSpan, trail: &Trail<'_>, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(items.into());
            }
            let (item, item_place) = self.node(event, span, &Trail::Index(trail, items.len()), depth + 1)?;
            place.children.insert(items.len().to_string(), item_place);
            items.push(item);
        }
    }

    fn mapping(&mut self, place: &mut NodeSpan, trail: &Trail<'_>, depth: usize) -> Result<Value, SyntaxError> {
        let mut map = Map::new();
        let mut merged = Vec::new();
        loop {
            let (key, style, key_span) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), span) => (key, style, span),
                (_, span) => return Err(error(span, "a key must be text", "put the key in quotes")),
            };
            Tally::key(&key).map_err(too_much(key_span))?;
            let trail = Trail::Key(trail, &key);
            let (event, span) = self.next()?;
            let (value, value_place) = self.node(event, span, &trail, depth + 1)?;
            if key == "<<" && style == ScalarStyle::Plain {
                for source in if let Value::Array(sources) = value { sources } else { vec![value] } {
                    let is_number = numbers::spelling(&source).is_some();
                    match source {
                        Value::Object(source) if !is_number => merged.extend(source),
                        _ => {
                            return Err(error(key_span, "`<<` merges only mappings", "give it the alias of a mapping"));
                        }
                    }
                }
                continue;
            }
            if map.insert(key.to_string(), value).is_some() {
                self.tally.repeated(&key, || trail.pointer());
            }
            place.children.insert(key.to_string(), NodeSpan { position: position(key_span), ..value_place });
        }
        for (key, value) in merged {
            map.entry(key).or_insert(value);
        }
        Ok(map.into())
    }

    fn charge_copy(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        self.tally.value(depth)?;
        match value {
            Value::String(text) => self.copied_bytes += text.len(),
            Value::Array(items) => items.iter().try_for_each(|item| self.charge_copy(item, depth + 1))?,
            Value::Object(map) => map.iter().try_for_each(|(key, value)| {
                self.copied_bytes += key.len();
                self.charge_copy(value, depth + 1)
            })?,
            _ => {}
        }
        if self.copied_bytes > MAX_BYTES {
            return Err(format!("aliases expand to more than the limit of {} MiB", MAX_BYTES >> 20));
        }
        Ok(())
    }
}

/// Reads an unquoted scalar. Only what JSON takes for a number is one, so `007` and `0x1F` are text.
fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => numbers::parse(text).unwrap_or_else(|| text.into()),
    }
}
