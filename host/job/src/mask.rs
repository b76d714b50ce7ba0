//! Replaces a job's secrets in its output.
//!
//! Logs are handled by the line, so a secret of several lines is masked line by line.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::{Map, Value};

use crate::{Code, Diagnostic};

const MASK: &[u8] = b"***";
/// Of a secret with several lines, a shorter line is left alone. It is a brace or the like, which other text has too.
const MIN_LINE_BYTES: usize = 4;

/// Masks one job's secrets. The default one masks nothing, and costs nothing.
#[derive(Clone, Default)]
pub struct Masker(Option<Arc<Patterns>>);

struct Patterns {
    finder: AhoCorasick,
    sorted: Vec<Vec<u8>>,
    max_bytes: usize,
}

fn lines_of(secret: &str) -> impl Iterator<Item = &str> {
    let min_bytes = if secret.trim().contains('\n') { MIN_LINE_BYTES } else { 1 };
    secret.lines().map(str::trim).filter(move |line| line.len() >= min_bytes)
}

impl Masker {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self, Diagnostic> {
        let mut sorted = Vec::from_iter(secrets.flat_map(lines_of).map(|line| line.as_bytes().to_vec()));
        sorted.sort_unstable();
        sorted.dedup();
        let Some(max_bytes) = sorted.iter().map(Vec::len).max() else { return Ok(Self(None)) };
        // The faster kind of automaton would take hundreds of bytes for each byte of a secret.
        let kind = Some(AhoCorasickKind::ContiguousNFA);
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).kind(kind).build(&sorted);
        let finder =
            finder.map_err(|cause| Diagnostic::new(Code::Internal, format!("cannot mask secrets: {cause}")))?;
        Ok(Self(Some(Arc::new(Patterns { finder, sorted, max_bytes }))))
    }

    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(patterns) = self.0.as_ref().filter(|patterns| patterns.finder.is_match(bytes)) else {
            return bytes.into();
        };
        let mut masked = Vec::with_capacity(bytes.len());
        patterns.finder.replace_all_with_bytes(bytes, &mut masked, |_, _, masked| {
            masked.extend_from_slice(MASK);
            true
        });
        masked.into()
    }

    pub fn mask_text(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into();
        }
    }

    /// Masks each string among the values of `json`.
    pub fn mask_json(&self, json: &mut Value) {
        match json {
            Value::String(text) => self.mask_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }

    /// Masks the keys of an object too, at every depth.
    pub fn mask_object(&self, fields: Map<String, Value>) -> Map<String, Value> {
        let mask = |(mut key, value): (String, Value)| {
            self.mask_text(&mut key);
            (key, self.with_keys_masked(value))
        };
        fields.into_iter().map(mask).collect()
    }

    fn with_keys_masked(&self, mut json: Value) -> Value {
        match json {
            Value::Object(fields) => return self.mask_object(fields).into(),
            Value::Array(items) => return items.into_iter().map(|item| self.with_keys_masked(item)).collect(),
            _ => self.mask_json(&mut json),
        }
        json
    }

    /// Masks the next piece of a stream. An end that may be the start of a secret waits in `unsettled` for the next.
    pub fn mask_piece<'a>(&self, unsettled: &mut Vec<u8>, piece: &'a [u8]) -> Cow<'a, [u8]> {
        if unsettled.is_empty() && self.settled_bytes(piece) == piece.len() {
            return self.mask(piece);
        }
        let mut joined = std::mem::take(unsettled);
        joined.extend_from_slice(piece);
        *unsettled = joined.split_off(self.settled_bytes(&joined));
        self.mask(&joined).into_owned().into()
    }

    /// How much of an unfinished line can be masked now. The rest may turn out to be the start of a secret.
    pub fn settled_bytes(&self, line: &[u8]) -> usize {
        let Some(patterns) = &self.0 else { return line.len() };
        let begins_a_secret = |start: &usize| {
            let (_, end) = line.split_at(*start);
            let next = patterns.sorted.partition_point(|pattern| pattern.as_slice() <= end);
            patterns.sorted.get(next).is_some_and(|pattern| pattern.starts_with(end))
        };
        let mut starts = line.len().saturating_sub(patterns.max_bytes)..line.len();
        let Some(cut) = starts.find(begins_a_secret) else { return line.len() };
        let spanning = patterns.finder.find_iter(line).find(|found| found.range().contains(&cut));
        spanning.map_or(cut, |found| found.start())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_line_of_a_secret_is_masked_and_its_braces_are_not() {
        let masker = Masker::new(["{\r\n  \"key\": \"abc\"\r\n}\n", "7"].into_iter()).unwrap();
        assert_eq!(&*masker.mask(b"{\n\"key\": \"abc\"\n} 17\n"), b"{\n***\n} 1***\n");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_that_comes_in_pieces_is_masked_as_if_it_had_come_whole(
            secrets in prop::collection::vec("[abc]{1,6}", 1..4),
            pieces in prop::collection::vec("[abcd\n]{0,5}", 0..12),
        ) {
            let masker = Masker::new(secrets.iter().map(String::as_str)).unwrap();
            let mut written = Vec::new();
            let mut held = Vec::new();
            for piece in &pieces {
                written.extend_from_slice(&masker.mask_piece(&mut held, piece.as_bytes()));
            }
            written.extend_from_slice(&masker.mask(&held));
            let whole = pieces.concat();
            prop_assert_eq!(&written, &*masker.mask(whole.as_bytes()));
            let text = String::from_utf8(written).unwrap();
            prop_assert!(secrets.iter().all(|secret| !text.contains(secret)), "{text}");
        }
    }
}
