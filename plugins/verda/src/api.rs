//! Requests to Verda's API with a cached OAuth token, and what its refusals mean.

use berth_sdk::http::{Request, Response};
use berth_sdk::provider::{plain_id, send_unrepeatable};
use berth_sdk::{Error, ErrorKind, Result, Value, json, memo, secret};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const ORIGIN: &str = "https://api.verda.com";
pub const CLIENT_ID: &str = "VERDA_CLIENT_ID";
pub const CLIENT_SECRET: &str = "VERDA_CLIENT_SECRET";
const RENEW_EARLY_SECONDS: u64 = 60;
const USUAL_TOKEN_SECONDS: u64 = 300;

fn request(method: &str, path: &str) -> Request {
    Request::new(method, format!("{}/v1{path}", berth_sdk::url_setting("endpoint", ORIGIN)))
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: Option<u64>,
}

/// The credentials are at hand, so a refresh token would only add a way to fail.
fn token(must_be_new: bool) -> Result<String> {
    let id = secret(CLIENT_ID)?;
    let password = secret(CLIENT_SECRET)?;
    let key = format!("{id}\n{password}");
    if let Some(known) = memo::get(&key).filter(|_| !must_be_new) {
        return Ok(known);
    }
    memo::set(&key, "", 0);
    let body = json!({"grant_type": "client_credentials", "client_id": id, "client_secret": password});
    let reply = request("POST", "/oauth2/token").json(&body).send()?;
    if !reply.is_success() {
        // The body may echo the credentials.
        let error = reply.error(Some("no token was issued"));
        let help = format!("check {CLIENT_ID} and {CLIENT_SECRET}, and store each with `berth secret set`");
        let is_refusal = matches!(reply.status, 400..=404);
        return Err(if is_refusal {
            Error::new(ErrorKind::Unauthorized, error.message).with_help(help)
        } else {
            error
        });
    }
    let Token { access_token, expires_in } = reply.parse()?;
    let seconds = expires_in.unwrap_or(USUAL_TOKEN_SECONDS).saturating_sub(RENEW_EARLY_SECONDS);
    memo::set(&key, &access_token, seconds.saturating_mul(1000));
    Ok(access_token)
}

/// A 401 means that nothing was done, so any request may be sent once more.
fn authorized(request: Request, send: fn(&Request) -> Result<Response>) -> Result<Response> {
    let attempt = |is_second| send(&request.clone().header("authorization", format!("Bearer {}", token(is_second)?)));
    attempt(false).and_then(|reply| if reply.status == 401 { attempt(true) } else { Ok(reply) })
}

pub fn send(method: &str, path: &str, body: Option<Value>) -> Result<Response> {
    authorized(body.iter().fold(request(method, path), Request::json), Request::send)
}

pub fn get<T: DeserializeOwned>(path: &str) -> Result<T> {
    accepted(send("GET", path, None)?)?.parse()
}

#[derive(Default, Deserialize)]
pub struct Complaint {
    pub code: String,
    pub message: String,
}

impl Complaint {
    pub fn of(reply: &Response) -> Self {
        reply.parse().unwrap_or_default()
    }

    pub fn is_of_absence(&self) -> bool {
        self.code == "not_found" || self.message.contains("Invalid instance id")
    }
}

pub fn accepted(reply: Response) -> Result<Response> {
    let help = |error: Error| {
        if error.kind == ErrorKind::NoFunds { error.with_help("add credit to the project") } else { error }
    };
    reply.ok().map_err(help)
}

/// A new thing's id comes as bare text, as a JSON string, or in an object.
pub fn created_id(reply: &Response) -> Result<String> {
    let text = match reply.json() {
        Ok(json) => json.get("id").unwrap_or(&json).as_str().unwrap_or_default().to_owned(),
        Err(_) => String::from_utf8_lossy(&reply.body).trim().into(),
    };
    uuid(&text).map(Into::into).map_err(|_| Error::unavailable("the reply has no id"))
}

pub fn uuid(id: &str) -> Result<&str> {
    let is_uuid = plain_id(id)?.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    if is_uuid { Ok(id) } else { Err(Error::invalid(format!("`{id}` is not an id"))) }
}

pub fn create_instance(body: &Value) -> Result<String> {
    let reply = authorized(request("POST", "/instances").json(body), send_unrepeatable)?;
    let status = reply.status;
    let code = Complaint::of(&reply).code;
    accepted(reply).and_then(|reply| created_id(&reply)).map_err(|error| match status {
        503 if code == "service_unavailable" => Error::new(ErrorKind::NoCapacity, error.message),
        400..=407 | 409..500 => error,
        _ => error.outcome_unknown(),
    })
}

/// Verda writes some prices as text.
pub fn amount(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
