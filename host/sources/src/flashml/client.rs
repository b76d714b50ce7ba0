//! The coordinator's HTTP API, v1alpha1.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_job::units::Size;
use berth_net::{Client, NetError, Pattern, Policy, Request, Response, Timeout, Url};
use futures_util::TryStreamExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;

use crate::SourceError;
use crate::error::Result;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a transfer may stall.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 32 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const PIECE_BYTES: usize = 256 << 10;

pub(super) struct Api {
    client: Arc<Client>,
    base: Url,
    /// The coordinator's URL, with no slash at its end.
    pub name: String,
    policy: Policy,
    pub token: Option<SecretString>,
}

pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
    from: String,
}

/// A stored file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Part {
    pub key: String,
    pub sha256: String,
    pub size_bytes: u64,
}

fn failed(error: NetError) -> SourceError {
    match error {
        NetError::Unreachable { .. } => SourceError::Unreachable(error.to_string()),
        other => SourceError::Rejected(other.to_string()),
    }
}

pub(super) fn secret_header(name: HeaderName, text: &str) -> Result<(HeaderName, HeaderValue)> {
    let malformed =
        |_| SourceError::denied(format!("the secret for `{name}` has a line break or the like"), "set it again");
    let mut value = HeaderValue::from_str(text.trim()).map_err(malformed)?;
    value.set_sensitive(true);
    Ok((name, value))
}

impl Reply {
    pub fn detail(&self) -> String {
        let detail = self.body.get("detail").map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        format!("{:.300}", detail.unwrap_or("no reason given".into()))
    }

    /// The reply's body if its status is a success, and otherwise the error for that status.
    pub fn ok(self) -> Result<Value> {
        let message = format!("{} answered {}: {}", self.from, self.status, self.detail());
        match self.status {
            200..300 => Ok(self.body),
            401 => Err(SourceError::denied(
                message,
                format!("get a token with `berth login {0}`, or store one with `berth login --token {0}`", self.from),
            )),
            408 | 429 | 500.. => Err(SourceError::Unreachable(message)),
            _ => Err(SourceError::Rejected(message)),
        }
    }

    /// The body of a reply to a call that only the holder of a lease may make.
    /// A 403 or 410 means that the lease is lost.
    pub fn under_lease(self) -> Result<Value> {
        if matches!(self.status, 403 | 410) { Err(SourceError::Lost) } else { self.ok() }
    }
}

impl Api {
    pub fn new(client: Arc<Client>, url: &str) -> Result<Self> {
        let help = "give its address alone, such as https://coordinator.example.org; `berth login` stores a token";
        let base = berth_net::parse_url(url)
            .map_err(|cause| SourceError::denied(format!("the coordinator: {cause}"), help))?;
        if base.as_str() != berth_net::redacted(&base) {
            return Err(SourceError::denied("the coordinator's URL has a user, a password or a query", help));
        }
        // It may send a download on to a store, but not into this node's own networks.
        let policy = Policy::new(vec![Pattern::Origin(base.clone()), Pattern::Public]);
        Ok(Self { client, name: base.as_str().trim_end_matches('/').into(), base, policy, token: None })
    }

    pub fn request<'a>(&self, method: Method, path: impl IntoIterator<Item = &'a str>) -> Result<Request> {
        let mut request = Request { method, ..Request::get(self.base.clone()) };
        let path = Vec::from_iter(path);
        if path.iter().any(|part| matches!(*part, "" | "." | "..")) {
            return Err(SourceError::Rejected(format!("{:.300} has an empty, `.` or `..` part", path.join("/"))));
        }
        let encoded = path.iter().map(|part| format!("/{}", utf8_percent_encode(part, RESERVED)));
        request.url.set_path(&format!(
            "{}/v1alpha1{}",
            self.base.path().trim_end_matches('/'),
            String::from_iter(encoded)
        ));
        let token = self
            .token
            .as_ref()
            .map(|it| secret_header(AUTHORIZATION, &format!("Bearer {}", it.expose_secret().trim())));
        request.headers.extend(token.transpose()?);
        Ok(request)
    }

    async fn read(&self, mut response: Response) -> Result<Reply> {
        let body = response.body(MAX_REPLY_BYTES).await.map_err(failed)?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Ok(Reply { status: response.status().as_u16(), body, from: self.name.clone() })
    }

    pub async fn send(&self, mut request: Request, body: Option<&Value>) -> Result<Reply> {
        if let Some(body) = body {
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.body = body.to_string().into();
        }
        let response = self.client.send_once(&self.policy, request.with_timeout(Timeout::Total(CALL_TIMEOUT))).await;
        self.read(response.map_err(failed)?).await
    }

    pub async fn post(&self, path: &[&str], body: Option<&Value>) -> Result<Reply> {
        self.send(self.request(Method::POST, path.iter().copied())?, body).await
    }

    fn artifact(&self, method: Method, key: &str) -> Result<Request> {
        Ok(self
            .request(method, ["artifacts"].into_iter().chain(key.split('/')))?
            .with_timeout(Timeout::Stall(SILENCE_TIMEOUT)))
    }

    pub async fn download(&self, key: &str, to: &Path, most: Size) -> Result<Part> {
        let mut response = self.client.send(&self.policy, self.artifact(Method::GET, key)?).await.map_err(failed)?;
        if response.status() != 200 {
            let reply = self.read(response).await?;
            return Err(reply.ok().err().unwrap_or(SourceError::Rejected(format!("{} gave no content", self.name))));
        }
        let mut file = File::create(to)?;
        let mut hash = Sha256::new();
        let mut size_bytes = 0;
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            size_bytes += piece.len() as u64;
            if size_bytes > most.0 {
                return Err(SourceError::Rejected("it does not fit in this node's `flashml.max-disk`".into()));
            }
            hash.update(&piece);
            tokio::task::block_in_place(|| file.write_all(&piece))?;
        }
        Ok(Part { key: key.into(), sha256: hex::encode(hash.finalize()), size_bytes })
    }

    /// Uploads a file. It fails unless the coordinator has stored the very bytes that were read.
    pub async fn upload(&self, key: &str, content: impl AsyncRead + Send + 'static, size_bytes: u64) -> Result<Part> {
        let mut request = self.artifact(Method::PUT, key)?;
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        let hash = Arc::new(Mutex::new(Sha256::new()));
        let of_sent = hash.clone();
        let pieces = ReaderStream::with_capacity(content.take(size_bytes), PIECE_BYTES);
        let pieces = pieces.inspect_ok(move |piece| of_sent.lock().update(piece));
        let response = self.client.upload(&self.policy, request, Some(size_bytes), pieces).await.map_err(failed)?;
        let stored = self.read(response).await?.under_lease()?;
        let sha256 = hex::encode(hash.lock().clone().finalize());
        if stored.get("sha256").and_then(Value::as_str).is_some_and(|theirs| theirs != sha256) {
            return Err(SourceError::Unreachable(format!("{} stored other bytes than were sent", self.name)));
        }
        Ok(Part { key: key.into(), sha256, size_bytes })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_key_stays_one_path_below_the_artifacts(key in r"([a./%?#\\ é\t\n]|%2e|\.\./){1,10}") {
            let api = Api::new(Arc::new(Client::new(Default::default())), "http://host.example/base/").unwrap();
            if let Ok(Request { url, .. }) = api.artifact(Method::GET, &key) {
                let rest = url.as_str().strip_prefix("http://host.example/base/v1alpha1/artifacts/").unwrap();
                prop_assert_eq!((url.query(), url.fragment()), (None, None));
                prop_assert_eq!(percent_encoding::percent_decode_str(rest).decode_utf8().unwrap(), key);
            }
        }
    }
}
