//! The node's one HTTP client, and the policy on where its requests may go.
//!
//! Invariants: every hop of a request is checked, by name and then by address; credentials stay with the origin that
//! they were sent to; an error names an origin, never a query string or a password.

pub mod address;
mod client;
mod oci;
mod oci_errors;
mod oci_push;
mod pin;
mod policy;
mod rate;
mod repository;
mod scrub;
mod settings;

pub use bytes::Bytes;
pub use client::{
    BodyStream, Client, MAX_REDIRECTS, Request, Response, Timeout, follow_redirects, install_tls_provider, tls_error,
};
pub use oci::{Artifact, is_oci_reference};
pub use oci_push::{Publication, Pushed};
pub use pin::{Fingerprint, Pin};
pub use policy::{Pattern, Policy, is_plainly_private};
pub use rate::{Direction, RateLimit};
pub use repository::{Login, Repository};
pub use reqwest::Upgraded;
pub use scrub::without_keys;
pub use settings::Settings;
pub use url::Url;

#[derive(Debug, Clone, thiserror::Error)]
pub enum NetError {
    #[error("{origin} is not allowed{}{}",
        if *.private { ", because its address is not public" } else { "" },
        .redirected_by.as_ref().map(|by| format!(" (redirected there by {by})")).unwrap_or_default())]
    Denied { origin: String, private: bool, redirected_by: Option<String> },
    /// The request is invalid, and will fail the same way next time.
    #[error("{0}")]
    Invalid(String),
    /// A registry wants a login, or has refused the one that it got.
    #[error("{origin} answered {status}")]
    Unauthorized { origin: String, status: http::StatusCode },
    #[error("cannot reach {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("the reply of {origin} is larger than the limit of {max_bytes} bytes")]
    TooLarge { origin: String, max_bytes: usize },
}

impl NetError {
    pub fn redirected_by(self, redirected_by: Option<String>) -> Self {
        match self {
            Self::Denied { origin, private, .. } => Self::Denied { origin, private, redirected_by },
            other => other,
        }
    }
}

/// The URL's scheme, host and port.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Whether the URL names this machine's loopback, to which no request goes through a proxy.
pub fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || settings::literal_address(url).is_some_and(|address| address.is_loopback())
}

/// The URL without its user, password, query and fragment, any of which may be a secret.
pub fn redacted(url: &Url) -> String {
    origin(url) + url.path()
}

/// Parses an `http` or `https` URL. The error does not quote it.
pub fn parse_url(text: &str) -> Result<Url, NetError> {
    let url = Url::parse(text).map_err(|cause| NetError::Invalid(format!("the URL is malformed: {cause}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(NetError::Invalid("the URL must start with http:// or https://".into()));
    }
    Ok(url)
}
