//! The `http` health check: one request gets the expected status.

use berth_sdk::health::{Findings, Health, Port, Spec};
use berth_sdk::http::{Request, read_headers, read_path};
use berth_sdk::{Error, Field, Manifest, Result, Schema, Schemas, Value};

/// What a Nosana node sends, since it probes with curl.
const USUAL_CONTENT_TYPE: &str = "application/x-www-form-urlencoded";

struct Check {
    request: Request,
    expected_status: u16,
}

fn read(fields: Field<'_>) -> Option<Check> {
    let fields = fields.object(&["path", "method", "expected_status", "headers", "body"])?;
    let path = fields.require("path").and_then(|path| read_path(&path));
    let method = fields.require("method").and_then(|method| method.one_of(&["GET", "POST", "PUT", "DELETE"]));
    let expected_status = fields.require("expected_status").and_then(|status| status.whole(100..=599));
    let headers = fields.get("headers").map(|headers| read_headers(&headers)).unwrap_or_default();
    let mut request = Request { headers, ..Request::new(method?, path?) };
    if let Some(body) = fields.get("body").filter(|_| matches!(method, Some("POST" | "PUT"))) {
        request = request.body(match body.value() {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        if !request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            request = request.header("content-type", USUAL_CONTENT_TYPE);
        }
    }
    Some(Check { request, expected_status: expected_status? })
}

struct Http;

impl Health for Http {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("http").health("http")
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        if let Some(Check { request, expected_status: 200 }) = spec.check_fields(findings, read)?
            && request.method == "GET"
        {
            findings.set_status_path(&request.url);
        }
        Ok(())
    }

    fn probe(spec: &Spec, port: &Port) -> Result<()> {
        let Check { request, expected_status } = spec.read_fields(read)?;
        let status = port.send(&request)?.status;
        if status == expected_status {
            return Ok(());
        }
        // A query may hold a key.
        let path = request.url.split('?').next().unwrap_or_default();
        Err(Error::unavailable(format!("{} {path}: expected {expected_status}, got {status}", request.method)))
    }
}

impl Schemas for Http {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::health_plugin!(Http);
berth_sdk::schemas!(Http);
