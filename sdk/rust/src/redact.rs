//! Words a server's refusal so that it names the URL, and nothing in it that may be a secret.

use std::cell::RefCell;

use crate::http::decode;

const HIDDEN: &str = "…";
/// A shorter text turns up by chance in ordinary words.
const MIN_SECRET_LENGTH: usize = 4;

thread_local! {
    /// The secrets that this call has read. A URL may be one, or hold one.
    static SECRETS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn remember(secret: &str) {
    SECRETS.with_borrow_mut(|secrets| secrets.push(secret.trim().into()));
}

/// Whether a part of a URL is in one of the call's secrets, or has one in it.
fn overlaps_secret(part: &str) -> bool {
    let is_within = |inner: &str, outer: &str| inner.len() >= MIN_SECRET_LENGTH && outer.contains(inner);
    let forms = [part.into(), decode(part).unwrap_or_default()];
    let overlaps = |secret: &String| forms.iter().any(|form| is_within(form, secret) || is_within(secret, form));
    SECRETS.with_borrow(|secrets| secrets.iter().any(overlaps))
}

/// Whether a segment of a path may be a token, as in a webhook's URL.
fn may_be_token(segment: &str) -> bool {
    let has_long_word = segment.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= 16);
    has_long_word || segment.contains([':', ';', '=']) || (segment.len() >= 32 && !segment.contains('.'))
}

/// A URL, split into what an error may show and what it may not.
pub(crate) struct Redacted {
    /// `None` if the URL is itself a secret.
    pub url: Option<String>,
    hidden: Vec<String>,
}

impl Redacted {
    pub fn new(url: &str) -> Self {
        let (address, query) = url.split_once(['?', '#']).unwrap_or((url, ""));
        let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + "://".len()));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let host_name = host.rsplit_once(':').map_or(host, |(name, _port)| name);
        let is_secret = overlaps_secret(host_name);

        let values = query.split(['&', '#']).map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let mut hidden: Vec<&str> = login.split(':').chain(values).collect();
        let mut segments = Vec::new();
        for segment in path.split('/') {
            let is_hidden = is_secret || may_be_token(segment) || overlaps_secret(segment);
            hidden.extend(is_hidden.then_some(segment));
            segments.push(if is_hidden { HIDDEN } else { segment });
        }
        if is_secret {
            hidden.extend([path, host_name]);
        }

        let forms = hidden.into_iter().flat_map(|part| [part.into(), decode(part).unwrap_or_default()]);
        let mut hidden: Vec<String> = forms.filter(|form| form.len() >= MIN_SECRET_LENGTH).collect();
        hidden.sort_by_key(|form| std::cmp::Reverse(form.len()));
        let shown = format!("{scheme}{host}{}", segments.join("/"));
        Self { url: Some(shown).filter(|shown| !is_secret && !shown.is_empty()), hidden }
    }

    /// What a server said, less the hidden parts of the URL, which it may have quoted.
    pub fn scrub(&self, words: &str) -> String {
        self.hidden.iter().fold(words.into(), |words: String, part| words.replace(part, HIDDEN))
    }
}

#[cfg(test)]
mod tests {
    use crate::http::Response;

    fn refusal(url: &str, body: &str) -> String {
        Response { status: 404, headers: Vec::new(), body: body.into(), url: url.into() }.ok().unwrap_err().message
    }

    #[test]
    fn a_refusal_names_the_url_and_the_reason_and_no_credential() {
        assert_eq!(
            refusal("https://me:hunter2@a.example:8443/v1/x?sig=s%2Fgned#top", r#"{"error": "bad s/gned, hunter2"}"#),
            "https://a.example:8443/v1/x: the server answered 404: bad …, …"
        );
        assert_eq!(
            refusal("https://a.example/hooks/Zx81kQm20sLp7TbnW/send", "Cannot POST /hooks/Zx81kQm20sLp7TbnW/send"),
            "https://a.example/hooks/…/send: the server answered 404: Cannot POST /hooks/…/send"
        );
        assert_eq!(refusal("/health?deep=1", "<html>"), "/health: the server answered 404");
    }

    #[test]
    fn a_url_that_is_or_holds_a_secret_is_not_quoted() {
        super::remember("https://inbox.example/a/b?x=1\n");
        super::remember("p ss");
        assert_eq!(refusal("https://inbox.example/a/b?x=1", "no /a/b here"), "the server answered 404: no … here");
        assert_eq!(refusal("https://a.example/k/p%20ss", ""), "https://a.example/k/…: the server answered 404");
    }
}
