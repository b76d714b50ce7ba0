//! Reads a request's query, and refuses a wrong one in the API's own form.

use std::time::Duration;

use axum::extract::FromRequestParts;
use http::StatusCode;
use http::request::Parts;
use serde::de::DeserializeOwned;

use crate::error::{ApiError, ApiResult};

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let form = serde_html_form::Deserializer::from_bytes(parts.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(form);
        query.map(Self).map_err(|cause| ApiError::new(StatusCode::BAD_REQUEST, format!("the query is wrong: {cause}")))
    }
}

/// Reads the parameter `name`, which is a number of seconds.
pub(crate) fn seconds(name: &str, value: Option<f64>) -> ApiResult<Option<Duration>> {
    let mistake = |_| ApiError::new(StatusCode::BAD_REQUEST, format!("`{name}` is not a number of seconds"));
    value.map(Duration::try_from_secs_f64).transpose().map_err(mistake)
}
