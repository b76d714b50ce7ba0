//! Reads a request's credentials, and takes them out of it, since the job may belong to a stranger.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;

use super::reply::Refusal;
use crate::services::Listing;
use crate::services::keys::{self, KeyHash};

/// The header that carries a credential when the service wants `Authorization` for itself.
const OWN_HEADER: HeaderName = HeaderName::from_static("x-berth-token");

pub(super) const NEEDS_TOKEN: &str = "give this node's token as a bearer token, as the password, or in X-Berth-Token";

/// What a request has brought.
#[derive(Clone, Copy)]
pub(super) struct Credentials {
    /// Whether it has the operator's token, or the ingress asks for none.
    pub has_token: bool,
    /// Its service key, whether that opens anything or not.
    pub key: Option<KeyHash>,
    /// Whether the key came as a password, which a browser adds by itself for any page that asks.
    pub is_ambient: bool,
}

/// The secret in an `Authorization` header: a bearer token, or the password that a browser asked its user for.
/// The flag is set for a password.
fn offered(authorization: &HeaderValue) -> Option<(Cow<'_, [u8]>, bool)> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        // People type a key as the name too.
        let secret = keys::find_in(&pair).or_else(|| pair.splitn(2, |byte| *byte == b':').nth(1))?;
        return Some((secret.to_vec().into(), true));
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| (value.trim().as_bytes().into(), false))
}

impl Credentials {
    /// Takes the operator's token out of `headers`, and every header that holds a service's key.
    pub fn take(headers: &mut HeaderMap, token: Option<&str>) -> Self {
        let mut found = Self { has_token: token.is_none(), key: None, is_ambient: false };
        let mut unwanted = Vec::new();
        for (name, value) in headers.iter() {
            let authorization = (name == AUTHORIZATION).then(|| offered(value)).flatten();
            let may_open = authorization.is_some() || name == OWN_HEADER;
            let (secret, is_password) = authorization.unwrap_or((value.as_bytes().into(), false));
            let is_token = may_open && token.is_some_and(|token| secret.ct_eq(token.as_bytes()).into());
            let key = keys::find_in(&secret);
            found.has_token |= is_token;
            if let Some(key) = key.filter(|_| may_open && (found.key.is_none() || name == OWN_HEADER)) {
                found.key = Some(keys::hash(key));
                found.is_ambient = is_password;
            }
            if is_token || key.is_some() || (name == OWN_HEADER && token.is_some()) {
                unwanted.push(name.clone());
            }
        }
        for name in unwanted {
            headers.remove(name);
        }
        found
    }

    /// The answer for a service that they do not open.
    pub fn refusal(&self, service: &Listing) -> Refusal {
        Refusal::unauthorized(match self.key {
            _ if !service.needs_key => NEEDS_TOKEN,
            Some(_) => "this key does not open this service; it may have been removed",
            None => "give this service's key as a bearer token, as the password, or in X-Berth-Token",
        })
    }

    /// Whether they open a service. One that needs no key is guarded as a job's URL is.
    pub fn open(&self, service: &Listing) -> bool {
        self.key.is_some_and(|key| service.keys.contains(&key)) || (!service.needs_key && self.has_token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_header_with_a_key_is_left_and_the_services_own_credential_is() {
        let key = format!("{}{}", keys::PREFIX, "k".repeat(keys::RANDOM_LENGTH));
        let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
        let own = || ("authorization", "Bearer the-services-own".to_owned());
        let cases = [
            (vec![("authorization", format!("bearer  {key}"))], true, 0),
            (vec![("authorization", basic(format!("me:{key}")))], true, 0),
            (vec![("authorization", basic(format!("{key}:")))], true, 0),
            (vec![own(), ("x-berth-token", key.clone())], true, 1),
            (vec![("authorization", format!("Bearer {key}")), ("api-key", key.clone())], true, 0),
            (vec![own(), ("cookie", format!("a=b; key={key}; c=d"))], false, 1),
        ];
        for (given, opens, left) in cases {
            let mut headers = HeaderMap::from_iter(given.iter().map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())));
            let found = Credentials::take(&mut headers, Some("the operator's token"));
            assert_eq!(found.key, opens.then(|| keys::hash(key.as_bytes())), "{given:?}");
            assert!(!found.has_token);
            assert_eq!(Vec::from_iter(headers.values()), vec![&own().1; left], "{given:?}");
        }
    }
}
