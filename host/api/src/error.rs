//! The API's errors, and the HTTP replies that they become.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use berth_client::replies::ErrorReply;
use berth_job::report::ValidationReport;
use berth_job::{Code, Diagnostic};
use berth_manager::DefineError;
use berth_store::StoreError;
use bytes::Bytes;
use http::StatusCode;
use http::header::CONNECTION;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// The status that goes with each code.
const CODES: [(Code, StatusCode); 8] = [
    (Code::Invalid, StatusCode::BAD_REQUEST),
    (Code::Unauthorized, StatusCode::UNAUTHORIZED),
    (Code::Forbidden, StatusCode::FORBIDDEN),
    (Code::NotFound, StatusCode::NOT_FOUND),
    (Code::Conflict, StatusCode::CONFLICT),
    (Code::Busy, StatusCode::TOO_MANY_REQUESTS),
    (Code::DiskFull, StatusCode::INSUFFICIENT_STORAGE),
    (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
];

pub(crate) type ApiResult<T> = Result<T, ApiError>;

pub(crate) enum ApiError {
    /// A bare sentence, for the routes where Nosana's clients expect one.
    Sentence(StatusCode, String),
    Document(StatusCode, Box<ErrorReply>),
    /// The owner has too many connections, so this one is closed.
    OverShare,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        let code = CODES.iter().find(|(_, its)| *its == status).map_or(Code::Invalid, |(code, _)| *code);
        Self::Document(status, Box::new(Diagnostic::new(code, error).into()))
    }

    /// Tells the client all of an error, which may name the node's files.
    pub fn in_full(error: Diagnostic) -> Self {
        let status = CODES.iter().find(|(code, _)| *code == error.code).map(|(_, status)| *status);
        Self::Document(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Box::new(error.into()))
    }

    /// Refuses a user `what` only an admin may ask for.
    pub fn only_for_admins(what: &str) -> Self {
        let error = Diagnostic::new(Code::Forbidden, format!("{what} is only for the node's operator and admins"));
        Self::in_full(error.with_help("ask one of them"))
    }

    pub fn invalid_job(report: ValidationReport) -> Self {
        let error = Diagnostic::new(Code::Invalid, "the job definition is not valid");
        Self::Document(StatusCode::BAD_REQUEST, Box::new(ErrorReply { verdict: Some(report), ..error.into() }))
    }

    pub fn bad_request(sentence: &str) -> Self {
        Self::Sentence(StatusCode::BAD_REQUEST, sentence.into())
    }

    pub fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    /// Logs `cause` and makes a generic 500 error, since the cause may name the node's files.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("cannot answer a request: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the node has a fault, which its log describes")
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        match self {
            Self::Sentence(status, sentence) => (status, sentence).into_response(),
            Self::Document(status, document) => (status, Json(document)).into_response(),
            Self::OverShare => {
                ([(CONNECTION, "close")], Self::new(StatusCode::TOO_MANY_REQUESTS, OVER_SHARE)).into_response()
            }
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let error = Diagnostic::from(error);
        if error.code == Code::DiskFull { error.into() } else { Self::internal(error) }
    }
}

impl From<Diagnostic> for ApiError {
    fn from(error: Diagnostic) -> Self {
        match error.code {
            Code::Invalid | Code::Forbidden | Code::NotFound | Code::Conflict | Code::Busy => Self::in_full(error),
            Code::DiskFull => {
                tracing::error!("cannot answer a request: {error}");
                Self::new(StatusCode::INSUFFICIENT_STORAGE, "the node's disk is full")
            }
            _ => Self::internal(error),
        }
    }
}

impl From<DefineError> for ApiError {
    fn from(error: DefineError) -> Self {
        match error {
            DefineError::NotAwaited => Self::bad_request("cannot send job definition at this time"),
            DefineError::Invalid(report) => Self::invalid_job(report),
            DefineError::Refused(error) => error.into(),
        }
    }
}

/// Reads a request's body, within a size limit and a time limit. Call it once the client is known, so that a stranger
/// cannot make the node hold a body.
pub(crate) async fn read_body(body: Body, max_bytes: usize) -> ApiResult<Bytes> {
    match tokio::time::timeout(UPLOAD_TIMEOUT, axum::body::to_bytes(body, max_bytes)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body broke off, or is over {max_bytes} bytes"),
        )),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute")),
    }
}

/// What a client is told when an owner has too many connections.
pub(crate) const OVER_SHARE: &str = "this owner has its share of the node's connections; close some";
