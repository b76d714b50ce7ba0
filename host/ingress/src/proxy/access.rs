//! Checks the operator's token, and takes it out of the request, since the job belongs to a stranger.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;

/// The header that carries the token when the service wants `Authorization` for itself.
const OWN_HEADER: HeaderName = HeaderName::from_static("x-berth-token");

/// The token in an `Authorization` header: a bearer token, or the password that a browser asked its user for.
fn offered(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

pub(super) fn admit(headers: &mut HeaderMap, token: &str) -> bool {
    let is_token = |given: &[u8]| bool::from(given.ct_eq(token.as_bytes()));
    let by_authorization = headers.get_all(AUTHORIZATION).iter().filter_map(offered).any(|given| is_token(&given));
    if by_authorization {
        headers.remove(AUTHORIZATION);
    }
    headers.remove(OWN_HEADER).is_some_and(|given| is_token(given.as_bytes())) || by_authorization
}
