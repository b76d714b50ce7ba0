//! The anonymous tokens that some registries ask for.

use berth_sdk::http::{Request, Response, encode};
use berth_sdk::{Error, ErrorKind, Result, Value, memo};

const KEY: &str = "token";
/// A token that has expired sooner is refused, and then renewed.
const LIFETIME_MS: u64 = 3_600_000;

pub fn attach(request: Request) -> Request {
    memo::get(KEY)
        .into_iter()
        .fold(request, |request, token| request.header("authorization", format!("Bearer {token}")))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = challenge.split_once(&format!("{name}="))?;
    rest.strip_prefix('"').map_or_else(|| rest.split([',', ' ']).next(), |quoted| quoted.split('"').next())
}

/// Gets a token, and tells whether `refusal` asked for one. Nothing secret is sent, so the realm may be anywhere that
/// the plugin's grants admit.
pub fn answer_challenge(refusal: &Response) -> Result<bool> {
    let challenge = refusal.header("www-authenticate").filter(|_| refusal.status == 401).unwrap_or_default();
    let Some(realm) = parameter(challenge, "realm").filter(|_| challenge.to_ascii_lowercase().starts_with("bearer "))
    else {
        return Ok(false);
    };
    let scopes = parameter(challenge, "scope").unwrap_or_default().split_whitespace().map(|scope| ("scope", scope));
    let query = parameter(challenge, "service").map(|service| ("service", service)).into_iter().chain(scopes);
    let query: Vec<String> = query.map(|(name, value)| format!("{name}={}", encode(value))).collect();
    let reply =
        Request::get(format!("{realm}{}{}", if realm.contains('?') { '&' } else { '?' }, query.join("&"))).send()?;
    if !reply.is_success() {
        return Err(reply.error(None).about("cannot get a token"));
    }
    let reply = reply.json()?;
    let token = ["token", "access_token"].iter().find_map(|key| reply.get(key).and_then(Value::as_str));
    memo::set(
        KEY,
        token.ok_or_else(|| Error::new(ErrorKind::Unauthorized, "the registry's login server gave no token"))?,
        LIFETIME_MS,
    );
    Ok(true)
}
