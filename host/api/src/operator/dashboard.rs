//! The dashboard's files, and the links that sign in to it.
//!
//! Invariants: the files are never served through the ingress, whose origins belong to jobs; a link holds a code that
//! works once and not for long, and never the token.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use berth_client::replies::SignInLink;
use berth_job::Diagnostic;
use berth_store::random_text;
use http::StatusCode;
use include_dir::{Dir, include_dir};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::Shared;
use crate::auth::Member;
use crate::error::{ApiError, ApiResult, read_body};
use crate::session::Caller;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/dashboard");
const CODE_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The most codes that one person has. A newer one replaces their oldest.
const MAX_CODES: usize = 100;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-cache"),
];

pub struct SignIns {
    /// The API's URL, as a browser on this machine reaches it.
    url: String,
    /// The codes that have not been used, newest first.
    codes: Mutex<VecDeque<SignInCode>>,
}

struct SignInCode {
    code: String,
    made: Instant,
    /// Who asked for it, and whom it signs in.
    caller: Caller,
}

impl SignIns {
    pub(crate) fn new(url: String) -> Arc<Self> {
        Arc::new(Self { url, codes: Mutex::default() })
    }

    /// A link that signs in as the operator.
    pub fn link(&self) -> Result<String, Diagnostic> {
        self.link_for(Caller::Operator)
    }

    fn link_for(&self, caller: Caller) -> Result<String, Diagnostic> {
        let code = random_text(32, 36)?;
        let mut codes = self.codes.lock();
        let mut own = 0;
        codes.retain(|it| {
            own += usize::from(it.caller.name() == caller.name());
            it.made.elapsed() < CODE_LIFETIME && (own < MAX_CODES || it.caller.name() != caller.name())
        });
        codes.push_front(SignInCode { code: code.clone(), made: Instant::now(), caller });
        Ok(format!("{}/dashboard/#code={code}", self.url))
    }

    fn redeem(&self, given: &str, now: Instant) -> Option<Caller> {
        let mut codes = self.codes.lock();
        let found = codes.iter().position(|it| it.code.as_bytes().ct_eq(given.as_bytes()).into())?;
        codes.remove(found).filter(|it| now.duration_since(it.made) < CODE_LIFETIME).map(|it| it.caller)
    }
}

pub(crate) fn files() -> Router {
    Router::new()
        .route("/dashboard", get(async || Redirect::permanent("dashboard/")))
        .route("/dashboard/", get(async || file("index.html")))
        .route("/dashboard/{name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> ApiResult<Response> {
    let file = FILES.get_file(name).ok_or_else(|| ApiError::not_found("the dashboard has no such file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok((HEADERS, [("content-type", media_type)], file.contents()).into_response())
}

/// A link that signs the caller in to the dashboard, once and within 15 minutes
#[utoipa::path(post, path = "/sign-in/links", responses((status = 200, body = SignInLink)))]
pub(crate) async fn new_link(
    Extension(sign_ins): Extension<Arc<SignIns>>,
    Member(caller): Member,
) -> ApiResult<Json<SignInLink>> {
    Ok(Json(SignInLink { url: sign_ins.link_for(caller)? }))
}

/// A sign-in that succeeded.
#[derive(Serialize, ToSchema)]
pub(crate) struct Token {
    /// The token of whoever asked for the link.
    token: String,
}

/// A request to sign in.
#[derive(Deserialize, ToSchema)]
struct SignIn {
    /// What follows `#code=` in the link.
    code: String,
}

/// Trade a link's code for the token that asked for the link
#[utoipa::path(post, path = "/sign-in", request_body = SignIn, responses((status = 200, body = Token)))]
pub(crate) async fn sign_in(
    State(manager): Shared,
    Extension(sign_ins): Extension<Arc<SignIns>>,
    body: Body,
) -> ApiResult<Json<Token>> {
    let given = serde_json::from_slice(&read_body(body, 1024).await?);
    let token = match given.ok().and_then(|SignIn { code }| sign_ins.redeem(&code, Instant::now())) {
        Some(Caller::Operator) => manager.node().home.api_token()?,
        Some(Caller::User { token, .. }) => token,
        None => {
            let cause = "the link has been used, or is over 15 minutes old; `berth dashboard` prints a new one";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, cause));
        }
    };
    Ok(Json(Token { token: token.expose_secret().into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_not_for_long() {
        let sign_ins = SignIns::new("http://node".into());
        let now = Instant::now();
        let [first, second] = [(); 2].map(|()| sign_ins.link().unwrap().split_once("#code=").unwrap().1.to_owned());
        assert_eq!([&first, &first, ""].map(|code| sign_ins.redeem(code, now).is_some()), [true, false, false]);
        assert!(sign_ins.redeem(&second, Instant::now() + CODE_LIFETIME).is_none());
    }
}
