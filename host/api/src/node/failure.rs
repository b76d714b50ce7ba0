//! Why a request gets no for an answer.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use berth_node::NodeError;
use berth_node::daemon::SubmitError;
use berth_store::StoreError;
use bytes::Bytes;
use http::StatusCode;
use serde_json::{Value, json};

const LONGEST_UPLOAD: Duration = Duration::from_secs(60);

pub(super) type Answer<T = Json<Value>> = Result<T, Failure>;

pub(super) enum Failure {
    /// Where Nosana's clients expect a bare one.
    Sentence(StatusCode, String),
    Document(StatusCode, Value),
}

impl Failure {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self::Document(status, json!({"error": error.to_string()}))
    }

    pub fn bad_request(sentence: &str) -> Self {
        Self::Sentence(StatusCode::BAD_REQUEST, sentence.into())
    }

    pub fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    /// The cause may name the node's files, so only the log has it.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("cannot answer a request: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the node has a fault, which its log describes")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Sentence(status, sentence) => (status, sentence).into_response(),
            Self::Document(status, document) => (status, Json(document)).into_response(),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let failure = Self::internal(format!("{error}; {}", error.help()));
        match error {
            StoreError::Full { .. } => Self::new(StatusCode::INSUFFICIENT_STORAGE, "the node's disk is full"),
            _ => failure,
        }
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        if let NodeError::Store(error) = error { error.into() } else { Self::internal(error) }
    }
}

impl From<SubmitError> for Failure {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Invalid(ref verdict) => {
                Self::Document(StatusCode::BAD_REQUEST, json!({"error": error.to_string(), "verdict": verdict}))
            }
            SubmitError::Refused(_) => Self::new(StatusCode::BAD_REQUEST, error),
            SubmitError::Full(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            SubmitError::NotAwaited => Self::bad_request("cannot send job definition at this time"),
            SubmitError::Store(error) => error.into(),
        }
    }
}

/// Call it once the client is known, so that a stranger cannot make the node hold a body.
pub(super) async fn read_body(body: Body, most_bytes: usize) -> Answer<Bytes> {
    match tokio::time::timeout(LONGEST_UPLOAD, axum::body::to_bytes(body, most_bytes)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body broke off, or is over {most_bytes} bytes"),
        )),
        Err(_) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute")),
    }
}
