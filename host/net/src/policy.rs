//! Where a plugin's requests may go. An empty policy admits nothing.
//!
//! A job can choose the host that a plugin asks, so only an origin that the operator named exactly may have an
//! address that is not public.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::address::is_public;
use crate::settings::literal_address;
use crate::{NetError, origin, parse_url};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Pattern {
    /// `public`
    Public,
    /// `https://example.org:8443`
    Origin(Url),
    /// `https://*.example.org`, kept without its `*.`: names at any depth below it.
    Below(Url),
}

/// Which addresses an admitted name may resolve to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AddressScope {
    Public,
    Any,
}

#[derive(Debug, Clone, Default)]
pub struct Policy {
    patterns: Vec<Pattern>,
    is_operator: bool,
}

impl Policy {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self { patterns, is_operator: false }
    }

    /// A policy that admits every address, for a URL that the operator typed.
    pub fn anywhere() -> Self {
        Self { patterns: Vec::new(), is_operator: true }
    }

    /// The verdict as far as it can be given without a name server.
    pub fn admit_offline(&self, url: &Url) -> Result<(), NetError> {
        let denied = |private| NetError::Denied { origin: origin(url), private, redirected_by: None };
        let is_guarded = self.reach(url).ok_or_else(|| denied(false))? == AddressScope::Public;
        if is_guarded && is_plainly_private(url) { Err(denied(true)) } else { Ok(()) }
    }

    pub(crate) fn reach(&self, url: &Url) -> Option<AddressScope> {
        self.patterns
            .iter()
            .filter_map(|pattern| pattern.reach(url))
            .chain(self.is_operator.then_some(AddressScope::Any))
            .max()
    }
}

/// Whether its host is an address that is not public, or a name for this machine.
pub fn is_plainly_private(url: &Url) -> bool {
    let is_local = |name: &str| name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
    url.domain().is_some_and(is_local) || literal_address(url).is_some_and(|address| !is_public(address))
}

impl Pattern {
    fn reach(&self, url: &Url) -> Option<AddressScope> {
        match self {
            Self::Public => Some(AddressScope::Public),
            Self::Origin(named) => (named.origin() == url.origin()).then_some(AddressScope::Any),
            Self::Below(parent) => {
                let is_below = url.domain()?.strip_suffix(parent.domain()?)?.ends_with('.');
                (is_below && url.scheme() == parent.scheme() && url.port() == parent.port())
                    .then_some(AddressScope::Public)
            }
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "public" {
            return Ok(Self::Public);
        }
        let is_origin = |url: &Url| url.as_str() == origin(url) + "/" && !url.as_str().contains('*');
        match parse_url(&text.replacen("://*.", "://", 1)).ok().filter(is_origin) {
            Some(url) if !text.contains('*') => Ok(Self::Origin(url)),
            Some(url) if matches!(url.host(), Some(Host::Domain(_))) => Ok(Self::Below(url)),
            _ => Err("expected \"https://host\", \"https://*.host\" or \"public\", with no path or password".into()),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public => f.write_str("public"),
            Self::Origin(url) => f.write_str(&origin(url)),
            Self::Below(url) => f.write_str(&origin(url).replacen("://", "://*.", 1)),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(patterns: &[&str], url: &str) -> Option<AddressScope> {
        Policy::new(patterns.iter().map(|text| text.parse().unwrap()).collect()).reach(&url.parse().unwrap())
    }

    #[test]
    fn only_an_exact_origin_reaches_private_addresses() {
        assert_eq!(reach(&[], "https://a.example"), None);
        assert_eq!(reach(&["public"], "https://a.example"), Some(AddressScope::Public));
        assert_eq!(reach(&["https://*.a.example"], "https://x.y.A.example/p"), Some(AddressScope::Public));
        assert_eq!(reach(&["public", "https://a.example"], "https://a.example:443/p"), Some(AddressScope::Any));
    }

    #[test]
    fn lookalikes_do_not_match() {
        let others =
            ["https://xa.example", "http://x.a.example", "https://x.a.example:444", "https://a.example.evil.example"];
        for url in others.into_iter().chain(["https://a.example@evil.example"]) {
            assert_eq!(reach(&["https://*.a.example", "https://a.example"], url), None, "{url}");
        }
    }

    #[test]
    fn a_pattern_is_an_origin_and_nothing_more() {
        for text in
            ["a.example", "https://a.example/p", "https://u:p@a.example", "https://*", "https://a.*.example", "ftp://a"]
        {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
        for text in ["public", "http://127.0.0.1:9000", "https://*.a.example"] {
            assert_eq!(text.parse::<Pattern>().unwrap().to_string(), text);
        }
    }
}
