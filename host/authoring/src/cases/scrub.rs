//! Finds the secrets in a recording, and puts made-up text in their places.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::Regex;
use serde_json::Value;

/// A key, header, query parameter or XML element with one of these in its name holds a secret.
const TELLING: &str =
    r"token|secret|passw|signature|credential|auth\b|authorization|cookie|session|jwt|(?:api|access|private)[-_]?key";
/// The shortest value that is hidden for only looking like a secret. A shorter one would match inside other words.
const MIN_BYTES: usize = 6;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Scrubber {
    name: Regex,
    in_text: Regex,
    /// Each secret with its stand-in.
    pairs: Vec<(String, String)>,
    found: usize,
}

/// Whether `text` is a URL. A value such as `token_url` is not hidden, since it must still match a grant.
fn is_address(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

impl Scrubber {
    pub fn new() -> Result<Self, regex_lite::Error> {
        let in_text = format!(
            r#"(?i)(?:{TELLING})[\w.-]*(?:["']? *[=:] *(?:"([^"]+)"|'([^']+)')|(?:=|>|: +(?:bearer +|basic +)?)([^&\s"'<>;,]+))|[?&](?:key|sig|code)=([^&\s"'<>]+)|://[^/\s:@"]*:([^/\s@"]+)@|(eyJ[\w-]+\.[\w-]+\.[\w-]+)"#
        );
        Ok(Self {
            name: Regex::new(&format!("(?i){TELLING}"))?,
            in_text: Regex::new(&in_text)?,
            pairs: Vec::new(),
            found: 0,
        })
    }

    pub fn hide(&mut self, secret: &str, stand_in: &str) {
        let forms = |text: &str| {
            [
                text.to_owned(),
                Value::from(text).to_string().trim_matches('"').to_owned(),
                text.replace('/', "\\/"),
                utf8_percent_encode(text, RESERVED).to_string(),
                BASE64_STANDARD_NO_PAD.encode(text),
                BASE64_URL_SAFE_NO_PAD.encode(text),
            ]
        };
        for pair in forms(secret).into_iter().zip(forms(stand_in)) {
            if !pair.0.is_empty() && !self.pairs.iter().any(|(known, _)| *known == pair.0) {
                self.pairs.push(pair);
            }
        }
        self.pairs.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
    }

    fn suspect(&mut self, value: &str) {
        let is_known = self.pairs.iter().any(|(secret, stand_in)| secret == value || stand_in == value);
        // `Bearer` is the usual value of `token_type`, and is no secret.
        if value.len() >= MIN_BYTES && !is_known && !value.eq_ignore_ascii_case("bearer") {
            self.found += 1;
            self.hide(value, &format!("redacted-{}", self.found));
        }
    }

    pub fn search_header(&mut self, name: &str, value: &str) {
        let is_cookie = name.to_ascii_lowercase().contains("cookie");
        match value.split_once(' ') {
            _ if is_cookie => {
                let pairs = value.split([';', ',']).filter_map(|pair| pair.trim().split_once('='));
                let is_attribute = |name: &str| ["path", "domain", "expires", "max-age", "samesite"].contains(&name);
                pairs
                    .filter(|(name, _)| !is_attribute(&name.to_ascii_lowercase()))
                    .for_each(|(_, it)| self.suspect(it));
            }
            Some((_scheme, credentials)) if self.name.is_match(name) => self.suspect(credentials),
            None if self.name.is_match(name) => self.suspect(value),
            _ => self.search_text(value),
        }
    }

    pub fn search_text(&mut self, text: &str) {
        match serde_json::from_str(text) {
            Ok(json @ (Value::Object(_) | Value::Array(_))) => self.search_json(&json, false),
            _ => {
                // A stream has a document on each line.
                let documents = text.lines().map(|line| line.strip_prefix("data:").unwrap_or(line));
                for json in documents.filter_map(|line| serde_json::from_str(line).ok()).filter(Value::is_object) {
                    self.search_json(&json, false);
                }
                let matches = self.in_text.captures_iter(text).filter_map(|it| it.iter().skip(1).flatten().next());
                let found: Vec<&str> = matches.map(|found| found.as_str()).filter(|it| !is_address(it)).collect();
                found.into_iter().for_each(|it| self.suspect(it));
            }
        }
    }

    pub fn search_json(&mut self, json: &Value, is_telling: bool) {
        match json {
            Value::Object(object) => {
                object.iter().for_each(|(key, it)| self.search_json(it, is_telling || self.name.is_match(key)));
            }
            Value::Array(items) => items.iter().for_each(|item| self.search_json(item, is_telling)),
            Value::String(text) if is_telling && !is_address(text) => self.suspect(text),
            Value::String(text) => self.search_text(text),
            _ => {}
        }
    }

    /// Replaces each secret with its stand-in. It takes one pass, so that a stand-in is not taken for a secret.
    pub fn bytes(&self, mut rest: &[u8]) -> Vec<u8> {
        let mut clean = Vec::with_capacity(rest.len());
        while let Some((first, others)) = rest.split_first() {
            let found = self
                .pairs
                .iter()
                .find_map(|(secret, stand_in)| Some((stand_in, rest.strip_prefix(secret.as_bytes())?)));
            clean.extend(found.map_or(std::slice::from_ref(first), |(stand_in, _)| stand_in.as_bytes()));
            rest = found.map_or(others, |(_, after)| after);
        }
        clean
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_wherever_servers_put_them() {
        let texts = [
            (
                r#"{"access_token":"abc/def","token_type":"Bearer"}"#,
                r#"{"access_token":"redacted-1","token_type":"Bearer"}"#,
            ),
            (
                "https://a.example/f?X-Amz-Signature=0123456789&v=1234567",
                "https://a.example/f?X-Amz-Signature=redacted-1&v=1234567",
            ),
            (r#"{"credentials":{"key":"httpd-pass"}}"#, r#"{"credentials":{"key":"redacted-1"}}"#),
            ("data: {\"token\":{\"v\":\"abcdefgh\"}}\n\n", "data: {\"token\":{\"v\":\"redacted-1\"}}\n\n"),
            ("token = \"abc defgh\"\n<a password='hunter22'/>", "token = \"redacted-1\"\n<a password='redacted-2'/>"),
            ("<SessionToken>abcdefgh</SessionToken>", "<SessionToken>redacted-1</SessionToken>"),
            ("https://me:hunter22@a.example/", "https://me:redacted-1@a.example/"),
            ("you sent p%40ss, cEBzcw==", "you sent made-up, bWFkZS11cA=="),
        ];
        for (text, expected) in texts {
            let mut scrubber = Scrubber::new().unwrap();
            scrubber.hide("p@ss", "made-up");
            scrubber.search_text(text);
            assert_eq!(scrubber.text(text), expected);
        }
    }
}
