//! Words a failure to pull or push a plugin for the operator, without quoting a URL or a password.

use berth_job::{Diagnostic, quote};
use http::StatusCode;
use serde_json::Value;

use crate::repository::refusal;
use crate::{NetError, Repository, Response};

const MAX_REFUSAL_BYTES: usize = 64 << 10;

/// `username` is that of the login that was used, if there was one.
pub(crate) fn explain(error: NetError, username: Option<&str>) -> Diagnostic {
    match (error, username) {
        (NetError::Unauthorized { .. }, None) => Diagnostic::invalid(
            "the registry wants a login, and no stored one for it could be read",
            "log in with `docker login` or `podman login`, or give --username",
        ),
        (NetError::Unauthorized { .. }, Some(username)) => Diagnostic::invalid(
            format!("the registry refused the login of {}, or does not let that user do this", quote(username)),
            "check the password, and the user's rights to this repository; `docker login` renews a stored login",
        ),
        (error @ NetError::Unreachable { .. }, _) => {
            Diagnostic::invalid(error, "check its name and `[http]`, or try later")
        }
        (error, _) => Diagnostic::invalid(
            error,
            "check that it is an OCI registry; one with a private certificate needs that in `http.ca-file`",
        ),
    }
}

fn help_for(status: StatusCode) -> &'static str {
    match status {
        StatusCode::METHOD_NOT_ALLOWED => "the registry may be read-only, or a mirror of another",
        StatusCode::BAD_REQUEST => "check the name; a registry on loopback must speak plain HTTP",
        _ => "check the name and the tag",
    }
}

impl Repository<'_> {
    pub(crate) fn explain(&self, error: NetError) -> Diagnostic {
        explain(error, self.username())
    }

    /// Gives the response if it has the status that is `expected`, and else words the registry's refusal.
    pub(crate) async fn expect(
        &self,
        expected: StatusCode,
        reply: Result<Response, NetError>,
    ) -> Result<Response, Diagnostic> {
        let mut response = reply.map_err(|error| self.explain(error))?;
        let status = response.status();
        if status == expected {
            return Ok(response);
        }
        if let error @ NetError::Unauthorized { .. } = refusal(&response) {
            return Err(self.explain(error));
        }
        let body = response.body(MAX_REFUSAL_BYTES).await.unwrap_or_default();
        let body = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let said = body.pointer("/errors/0/message").and_then(Value::as_str);
        let said = said.map(|said| format!(": {said:.300}")).unwrap_or_default();
        Err(Diagnostic::invalid(format!("the registry answered {status}{said}"), help_for(status)))
    }
}
