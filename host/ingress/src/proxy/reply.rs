//! Replies: a container's on its way to the client, and the ingress's own.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use serde_json::{Value, json};

use crate::Seat;
use crate::services::Ticket;

/// A reply's body. It keeps what its request counts against until it has been sent.
pub(super) struct Reply {
    content: Either<Incoming, Full<Bytes>>,
    pub ticket: Option<Ticket>,
    /// The seat of an HTTP/2 stream.
    pub seat: Option<Arc<Seat>>,
    /// Keeps the client's connection from counting as idle.
    pub activity: Option<Arc<()>>,
}

/// The ingress's answer to a request that no container gets.
pub(super) struct Refusal {
    status: StatusCode,
    /// What OpenAI's clients branch on.
    code: &'static str,
    reason: String,
}

impl Reply {
    fn new(content: Either<Incoming, Full<Bytes>>) -> Self {
        Self { content, ticket: None, seat: None, activity: None }
    }

    pub fn of_container(body: Incoming) -> Self {
        Self::new(Either::Left(body))
    }

    pub fn own(status: StatusCode, media_type: &'static str, text: String) -> Response<Self> {
        let mut response = Response::new(Self::new(Either::Right(text.into())));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response
    }

    pub fn json(status: StatusCode, document: &Value) -> Response<Self> {
        Self::own(status, "application/json", format!("{document}\n"))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.content).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, reason: impl Into<String>) -> Self {
        Self { status, code, reason: reason.into() }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", reason)
    }

    pub fn unauthorized(reason: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", reason)
    }

    pub fn not_found(reason: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", reason)
    }

    pub fn over_limit(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", reason)
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub fn bad_gateway(what_it_did: &str) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "bad_gateway", format!("the job's service {what_it_did}"))
    }

    /// The reply, as plain text or as one of OpenAI's errors.
    pub fn reply(self, as_openai: bool) -> Response<Reply> {
        let Self { status, code, reason } = self;
        let mut response = if as_openai {
            let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
            let param = (code == "model_not_found").then_some("model");
            Reply::json(status, &json!({"error": {"message": reason, "type": kind, "param": param, "code": code}}))
        } else {
            Reply::own(status, "text/plain; charset=utf-8", format!("berth: {reason}\n"))
        };
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"berth\""));
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
