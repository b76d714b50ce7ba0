//! The notifier `webhook`: posts each event to a URL, and signs it as Standard Webhooks says.

mod format;
mod table;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_sdk::http::{Request, Response};
use berth_sdk::notifier::{Event, Findings, Notifier, Spec};
use berth_sdk::{Error, ErrorKind, Manifest, Result, Schema, Schemas, clock, secret};

use crate::table::{Address, Table, is_url};

struct Webhook;

/// An error that passes once the operator has set the secret again, so the host keeps the event.
fn unfit_secret(name: &str, wanted: &str) -> Error {
    let error = Error::new(ErrorKind::Unauthorized, format!("the secret {name} is not {wanted}"));
    error.with_help(format!("run `berth secret set {name}`"))
}

fn url_of(address: Address) -> Result<String> {
    match address {
        Address::Plain(url) => Ok(url),
        Address::Secret(name) => Some(secret(&name)?).filter(|url| is_url(url)).ok_or(unfit_secret(&name, "a URL")),
    }
}

fn signing_key(name: &str) -> Result<Vec<u8>> {
    let value = secret(name)?;
    let key = BASE64_STANDARD.decode(value.strip_prefix("whsec_").unwrap_or(&value)).ok();
    key.filter(|key| !key.is_empty()).ok_or(unfit_secret(name, "`whsec_` and a key in base64"))
}

/// Adds the headers of Standard Webhooks. The time is that of this try, since a receiver refuses an old one.
fn sign(request: Request, id: &str, key: Option<Vec<u8>>) -> Request {
    let seconds = clock::now_ms() / 1000;
    let request = request.header("webhook-id", id).header("webhook-timestamp", seconds.to_string());
    let Some(key) = key else { return request };
    let signed = [format!("{id}.{seconds}.").as_bytes(), &request.body].concat();
    let signature = BASE64_STANDARD.encode(hmac_sha256::HMAC::mac(signed, key));
    request.header("webhook-signature", format!("v1,{signature}"))
}

/// The error for a refusal. It leaves the server's words out, since they may quote a URL that is a secret.
fn refusal(response: &Response) -> Error {
    let error = Error { message: format!("the server answered {}", response.status), ..response.error(None) };
    match response.status {
        300..400 => Error::unavailable(error.message).with_help("write the URL that it redirects to"),
        400 => error.with_help("check that `format` suits the receiver"),
        401 | 403 | 404 | 410 => error.with_help("check the URL, and the secrets that the table names"),
        _ => error,
    }
}

impl Notifier for Webhook {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("webhook").notifier("webhook")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        spec.check_fields(findings, Table::read).map(drop)
    }

    fn notify(spec: &Spec, event: &Event) -> Result<()> {
        let table = spec.read_fields(Table::read)?;
        let mut request = table.format.fill(Request::new("POST", url_of(table.address)?), event);
        if let Some(name) = &table.token_secret {
            request = request.header("authorization", format!("Bearer {}", secret(name)?));
        }
        let key = table.signing_secret.as_deref().map(signing_key).transpose()?;
        let response = sign(request, &event.id, key).send()?;
        if response.is_success() { Ok(()) } else { Err(refusal(&response)) }
    }
}

impl Schemas for Webhook {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("table.schema.json")))
    }
}

berth_sdk::notifier_plugin!(Webhook);
berth_sdk::schemas!(Webhook);
