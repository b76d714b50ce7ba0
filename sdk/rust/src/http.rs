//! Small HTTP exchanges, under the operator's grants.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub use crate::bindings::berth::plugin::http::{Request, Response};
use crate::redact::Redacted;
use crate::{Error, ErrorKind, Field, Result, Value, quote};

impl Request {
    /// A request with no headers and no body.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new() }
    }

    /// A `GET` request.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body, and its type.
    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Sends it, following redirects. Any status is a response.
    pub fn send(&self) -> Result<Response> {
        crate::bindings::berth::plugin::http::send(self)
    }
}

impl Response {
    /// The first header called `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The error that this refusal stands for: its kind from the status, its wait from `Retry-After`, and `reason`
    /// or else what the server says. It does not name the URL.
    pub fn error(&self, reason: Option<&str>) -> Error {
        let kind = match self.status {
            401 | 403 => ErrorKind::Unauthorized,
            402 => ErrorKind::NoFunds,
            404 | 410 => ErrorKind::NotFound,
            429 => ErrorKind::RateLimited,
            408 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        let can_wait = matches!(kind, ErrorKind::RateLimited | ErrorKind::Unavailable);
        let wait = self.header("retry-after").and_then(|seconds| seconds.parse::<u64>().ok()).filter(|_| can_wait);
        let reason = reason.map(String::from).or_else(|| self.complaint(str::to_owned));
        let reason = reason.map(|reason| format!(": {reason}"));
        let message = format!("the server answered {}{}", self.status, reason.unwrap_or_default());
        Error { retry_after_ms: wait.map(|seconds| seconds.saturating_mul(1000)), ..Error::new(kind, message) }
    }

    /// The message in a JSON error, or a line of plain text. `scrub` gets it before it is cut short.
    fn complaint(&self, scrub: impl Fn(&str) -> String) -> Option<String> {
        let text: String = match self.json() {
            Ok(json) => ["/error", "/message", "/detail", "/errors/0/message"]
                .iter()
                .find_map(|at| json.pointer(at)?.as_str())?
                .into(),
            Err(_) => String::from_utf8(self.body.clone()).ok().filter(|text| !text.contains(['<', '?']))?,
        };
        text.lines().next().map(|line| scrub(line).chars().take(300).collect())
    }

    /// Itself if the status is 2xx, and else [`Response::error`] with the URL before it.
    ///
    /// The URL is shown without its login, its query, and any part of its path that may be a token. One that the call
    /// has read as a secret is not shown at all.
    pub fn ok(self) -> Result<Self> {
        if self.is_success() {
            return Ok(self);
        }
        let redacted = Redacted::new(&self.url);
        let error = self.error(self.complaint(|words| redacted.scrub(words)).as_deref());
        Err(match redacted.url {
            Some(url) => error.about(url),
            None => error,
        })
    }

    /// The body as a `T`. The error does not quote the body, which may hold secrets.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|cause| {
            let detail = Some(cause.to_string()).filter(|text| text.starts_with("missing field"));
            let detail = detail.unwrap_or_else(|| format!("see line {} column {}", cause.line(), cause.column()));
            Error::unavailable(format!("the server's reply has an unexpected shape: {detail}"))
        })
    }

    /// The body as JSON.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| Error::new(ErrorKind::Unavailable, format!("the server's reply is not JSON: {cause}")))
    }
}

/// All but letters, digits and `-._~`.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Percent-encodes a query's value, or one part of a path.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Percent-encodes a path, and keeps its slashes.
pub fn encode_path(path: &str) -> String {
    path.split('/').map(encode).collect::<Vec<_>>().join("/")
}

/// Undoes percent-encoding; `None` if that gives no UTF-8.
pub fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

/// A path and query that a job wrote, made fit for a request line.
pub fn read_path(field: &Field<'_>) -> Option<String> {
    const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
    let text = field.text()?;
    if text.starts_with("http://") || text.starts_with("https://") {
        return field.fail("this is a URL, and a path is needed", "write only the path, such as `/health`");
    }
    Some(format!("/{}", utf8_percent_encode(text.strip_prefix('/').unwrap_or(text), UNFIT)))
}

/// The headers that a job wrote as an object, less those that cannot be sent, which are reported.
pub fn read_headers(field: &Field<'_>) -> Vec<(String, String)> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let header = |(name, field): (&str, Field<'_>)| {
        let value = field.scalar_text()?;
        if name.is_empty() || !name.bytes().all(is_token) {
            field.fail(format!("{} cannot name a header", quote(name)), "use letters, digits and `-`")
        } else if value.contains(|c: char| c.is_ascii_control() && c != '\t') {
            field.fail("the header holds a line break or another control character", "put the value on one line")
        } else {
            Some((name.to_owned(), value))
        }
    };
    field.entries().into_iter().filter_map(header).collect()
}
