//! Sends requests under a policy, and follows redirects by hand.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, Method, StatusCode, header};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::Notify;
use url::Url;

use crate::address::is_public;
use crate::policy::AddressScope;
use crate::settings::literal_address;
use crate::{Direction, NetError, Policy, RateLimit, Settings, origin, parse_url};

pub const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// An HTTP request. It has no `Debug`, since its URL and headers hold credentials.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeout: Timeout,
}

/// A request's body that is read as it is sent.
pub struct BodyStream {
    pub length: u64,
    pub pieces: BoxStream<'static, std::io::Result<Bytes>>,
}

/// How long a request may take, beyond the limit that connecting always has.
#[derive(Debug, Clone, Copy, Default)]
pub enum Timeout {
    /// The caller has a deadline of its own.
    #[default]
    None,
    /// A limit from the request's start to the end of the reply's body, for each hop.
    Total(Duration),
    /// A limit on each pause, which suits a transfer of any size.
    Stall(Duration),
}

impl Timeout {
    /// Waits for one step of an exchange with `url`.
    async fn step<T>(self, url: &Url, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, NetError> {
        let outcome = match self {
            Self::Stall(limit) => tokio::time::timeout(limit, step).await.map_err(|_| timed_out(url))?,
            Self::None | Self::Total(_) => step.await,
        };
        outcome.map_err(|cause| failure(url, cause))
    }
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new(), timeout: Timeout::None }
    }

    pub fn with_timeout(self, timeout: Timeout) -> Self {
        Self { timeout, ..self }
    }

    /// Builds a request from a plugin's text.
    pub fn parse(method: &str, url: &str, headers: &[(String, String)], body: Vec<u8>) -> Result<Self, NetError> {
        let invalid = |what: &str| NetError::Invalid(format!("the request has a malformed {what}"));
        let mut request = Self { body: body.into(), ..Self::get(parse_url(url)?) };
        request.method =
            method.parse().ok().filter(|method| method != Method::CONNECT).ok_or_else(|| invalid("method"))?;
        for (name, value) in headers {
            let name: header::HeaderName = name.parse().map_err(|_| invalid("header name"))?;
            let value = value.parse().map_err(|_| invalid(&format!("`{name}` header")))?;
            request.headers.try_append(name, value).map_err(|_| invalid("number of headers"))?;
        }
        Ok(request)
    }

    /// Becomes the request that `response` redirects to, and tells whether it does redirect.
    pub fn follow(&mut self, response: &Response) -> Result<bool, NetError> {
        let status = response.status();
        // Servers do put unencoded UTF-8 there, and browsers follow it.
        let location = response.headers().get(header::LOCATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let Some(location) = location.filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308)) else {
            return Ok(false);
        };
        let to = self.url.join(location).ok().and_then(|url| parse_url(url.as_str()).ok());
        let to = to.ok_or_else(|| NetError::Invalid(format!("{} redirects to a malformed URL", origin(&self.url))))?;
        let is_get_now = status == StatusCode::SEE_OTHER || (status.as_u16() < 303 && self.method == Method::POST);
        if is_get_now && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body.clear();
        }
        if to.origin() != self.url.origin() {
            keep_harmless_headers(&mut self.headers);
            self.body.clear();
        }
        self.url = to;
        Ok(true)
    }
}

/// Strips the headers of a request that leaves its origin. Any may be a credential, so this keeps the few that are not.
fn keep_harmless_headers(headers: &mut HeaderMap) {
    let harmless = [header::ACCEPT, header::ACCEPT_ENCODING, header::RANGE, header::USER_AGENT];
    *headers = headers
        .iter()
        .filter(|(name, _)| harmless.contains(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
}

pub struct Response {
    inner: reqwest::Response,
    url: Url,
    timeout: Timeout,
    rate_limit: Option<Arc<RateLimit>>,
    /// The bytes that have been read, and whose time under the limit has not been waited for yet.
    unpaid_bytes: usize,
}

impl Response {
    /// Makes a response from its parts, with no server behind it.
    pub fn new(url: Url, status: StatusCode, headers: HeaderMap, body: Vec<u8>) -> Self {
        let mut response = http::Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Self { inner: response.into(), url, timeout: Timeout::None, rate_limit: None, unpaid_bytes: 0 }
    }

    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// The address that answered.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The next piece of the body, exactly as sent: nothing is decompressed.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, NetError> {
        if let Some(limit) = &self.rate_limit {
            limit.take(Direction::In, std::mem::take(&mut self.unpaid_bytes)).await;
        }
        let chunk = self.timeout.step(&self.url, self.inner.chunk()).await?;
        self.unpaid_bytes = chunk.as_ref().map_or(0, Bytes::len);
        Ok(chunk)
    }

    /// Hands the rate limit to a caller that keeps to it by itself, so that waiting is not taken for a silent server.
    pub fn take_rate_limit(&mut self) -> Option<Arc<RateLimit>> {
        self.rate_limit.take()
    }

    pub async fn body(&mut self, max_bytes: usize) -> Result<Vec<u8>, NetError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                return Err(NetError::TooLarge { origin: origin(self.url()), max_bytes });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

/// Sends `request` with `hop`, and so each request that it is redirected to.
pub async fn follow_redirects<F>(mut request: Request, hop: impl Fn(Request) -> F) -> Result<Response, NetError>
where
    F: Future<Output = Result<Response, NetError>>,
{
    let mut redirected_by = None;
    for _ in 0..=MAX_REDIRECTS {
        let response = hop(request.clone()).await.map_err(|error| error.redirected_by(redirected_by))?;
        if !request.follow(&response)? {
            return Ok(response);
        }
        redirected_by = Some(origin(response.url()));
    }
    Err(NetError::Invalid(format!("{} redirects more than {MAX_REDIRECTS} times", origin(&request.url))))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Direct,
    PublicOnly,
    Mapped,
    Proxy,
}

/// The node's HTTP client.
pub struct Client {
    pub(crate) settings: Settings,
    /// A pool for each route, so that a guarded request never gets an unguarded connection; and for each scheme,
    /// because loading the trust store takes longer than a local request.
    pools: Mutex<HashMap<(Route, bool), reqwest::Client>>,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self { settings, pools: Mutex::default() }
    }

    pub async fn send(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        follow_redirects(request, |request| self.send_once(policy, request)).await
    }

    /// Sends a request if `policy` admits it. Follows no redirect.
    pub async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        self.exchange(policy, request, None).await
    }

    /// Sends `pieces` in place of the request's body: `length` bytes, or in chunks if that is `None`. Follows no redirect.
    pub async fn upload(
        &self,
        policy: &Policy,
        request: Request,
        length: Option<u64>,
        pieces: impl futures_util::Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<Response, NetError> {
        let pieces = match self.settings.rate_limit.clone() {
            Some(limit) => limit.pace(pieces).boxed(),
            None => pieces.boxed(),
        };
        let Timeout::Stall(limit) = request.timeout else {
            return self.exchange(policy, request, Some((length, reqwest::Body::wrap_stream(pieces)))).await;
        };
        // The reply comes only after the last piece, so each piece that goes out counts as progress.
        let progress = Arc::new(Notify::new());
        let sent = progress.clone();
        let body = reqwest::Body::wrap_stream(pieces.inspect(move |_| sent.notify_one()));
        let stalled = async { while tokio::time::timeout(limit, progress.notified()).await.is_ok() {} };
        let url = request.url.clone();
        let response = tokio::select! {
            response = self.exchange(policy, request.with_timeout(Timeout::None), Some((length, body))) => response?,
            () = stalled => return Err(timed_out(&url)),
        };
        Ok(Response { timeout: Timeout::Stall(limit), ..response })
    }

    async fn exchange(
        &self,
        policy: &Policy,
        request: Request,
        stream: Option<(Option<u64>, reqwest::Body)>,
    ) -> Result<Response, NetError> {
        let Request { method, url, mut headers, body, timeout } = request;
        // These would let a request name another host than the one checked, or hide a second request in its body.
        for name in
            [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::UPGRADE]
        {
            headers.remove(name);
        }
        // Some servers answer 411 to an empty POST or PUT that does not state its length.
        let empty_length = (body.is_empty() && matches!(method, Method::POST | Method::PUT)).then_some(0);
        let length = stream.as_ref().map_or(empty_length, |(length, _)| *length);
        headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        let rate_limit = self.settings.rate_limit.clone();
        if let Some(limit) = &rate_limit {
            limit.take(Direction::Out, body.len()).await;
        }
        let body = stream.map_or(body.into(), |(_, body)| body);
        let pool = self.pool(self.route(policy, &url).await?, url.scheme() == "https")?;
        let mut request = pool.request(method, url.clone()).headers(headers).body(body);
        if let Timeout::Total(limit) = timeout {
            request = request.timeout(limit);
        }
        let inner = timeout.step(&url, request.send()).await?;
        Ok(Response { inner, url, timeout, rate_limit, unpaid_bytes: 0 })
    }

    /// Opens a WebSocket at an `http` or `https` URL, and gives the connection. `key` is the handshake's random text.
    pub async fn open_websocket(&self, policy: &Policy, url: &Url, key: &str) -> Result<reqwest::Upgraded, NetError> {
        let pool = self.pool(self.route(policy, url).await?, url.scheme() == "https")?;
        let request = pool
            .get(url.clone())
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, key);
        let response = Timeout::Stall(CONNECT_TIMEOUT).step(url, request.send()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(NetError::Invalid(format!("{} answered {}", origin(url), response.status())));
        }
        response.upgrade().await.map_err(|cause| failure(url, cause))
    }

    /// Checks the URL of a request that another program makes.
    /// That program looks the name up again, and may get another answer.
    pub async fn admit(&self, policy: &Policy, url: &Url) -> Result<(), NetError> {
        policy.admit_offline(url)?;
        match url.domain().filter(|_| policy.reach(url) == Some(AddressScope::Public)) {
            Some(name) if resolve_public(name).await.is_err_and(|cause| cause.is::<NotPublic>()) => {
                Err(NetError::Denied { origin: origin(url), private: true, redirected_by: None })
            }
            _ => Ok(()),
        }
    }

    async fn route(&self, policy: &Policy, url: &Url) -> Result<Route, NetError> {
        let denied = |private| NetError::Denied { origin: origin(url), private, redirected_by: None };
        let is_guarded = policy.reach(url).ok_or_else(|| denied(false))? == AddressScope::Public;
        if self.settings.is_mapped(url) {
            return Ok(Route::Mapped);
        }
        if is_guarded && literal_address(url).is_some_and(|address| !is_public(address)) {
            return Err(denied(true));
        }
        if self.settings.proxy_for(url).is_none() {
            return Ok(if is_guarded { Route::PublicOnly } else { Route::Direct });
        }
        // The proxy resolves the name for itself. A name that is private as seen from here is refused all the same.
        match url.domain().filter(|_| is_guarded) {
            Some(name) if resolve_public(name).await.is_err_and(|cause| cause.is::<NotPublic>()) => Err(denied(true)),
            _ => Ok(Route::Proxy),
        }
    }

    fn pool(&self, route: Route, is_tls: bool) -> Result<reqwest::Client, NetError> {
        let mut pools = self.pools.lock();
        if let Some(pool) = pools.get(&(route, is_tls)) {
            return Ok(pool.clone());
        }
        let pool =
            self.build(route, is_tls).map_err(|cause| NetError::Invalid(format!("cannot set up HTTP: {cause}")))?;
        Ok(pools.entry((route, is_tls)).or_insert(pool).clone())
    }

    fn build(&self, route: Route, is_tls: bool) -> Result<reqwest::Client, String> {
        install_tls_provider();
        let builder = reqwest::Client::builder()
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .no_proxy();
        let builder = match (route, &self.settings.proxy) {
            _ if let Some(path) = &self.settings.unix_socket => builder.unix_socket(path.clone()),
            (Route::Proxy, Some(proxy)) => {
                builder.proxy(reqwest::Proxy::all(proxy).map_err(|_| "`http.proxy` is not a URL")?)
            }
            (Route::PublicOnly, _) => builder.dns_resolver(PublicOnly),
            (Route::Mapped, _) => {
                self.settings.hosts.iter().fold(builder, |builder, (name, to)| builder.resolve(name, *to))
            }
            _ => builder,
        };
        let builder = match &self.settings.ca_file {
            _ if !is_tls && route != Route::Proxy => builder.tls_certs_only([]),
            _ if let Some(pin) = &self.settings.pinned => builder.tls_backend_preconfigured(pin.client_config()?),
            Some(path) => {
                let pem = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
                let certificates = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
                builder.tls_certs_merge(
                    certificates.ok_or_else(|| format!("{} holds no PEM certificate", path.display()))?,
                )
            }
            None => builder,
        };
        builder.build().map_err(|cause| root_cause(&cause).to_string())
    }
}

pub fn install_tls_provider() {
    // Fails only if it is installed already.
    #[expect(deprecated, reason = "the other provider needs cmake and takes minutes to build")]
    rustls::crypto::ring::default_provider().install_default().ok();
}

#[derive(Debug, thiserror::Error)]
#[error("the address is not public")]
struct NotPublic;

/// A resolver that admits only public addresses.
/// The connection is made to the very addresses that were checked, so a name cannot change its answer in between.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve_public(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

async fn resolve_public(name: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
    let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name, 0)).await?.collect();
    if addresses.iter().all(|address| is_public(address.ip())) { Ok(addresses) } else { Err(NotPublic.into()) }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// The TLS error behind `error`, if there is one. An I/O error does not list the error that it wraps as its source.
pub fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => tls_error(wrapped),
        None => error.downcast_ref().or_else(|| tls_error(error.source()?)),
    }
}

fn timed_out(url: &Url) -> NetError {
    NetError::Unreachable { origin: origin(url), cause: "it does not answer in time".into() }
}

fn failure(url: &Url, error: reqwest::Error) -> NetError {
    if error.is_timeout() {
        return timed_out(url);
    }
    let origin = origin(url);
    let error = error.without_url();
    let is_untrusted = matches!(tls_error(&error), Some(rustls::Error::InvalidCertificate(_)));
    let not_pinned = rustls::Error::from(rustls::CertificateError::ApplicationVerificationFailure);
    match root_cause(&error) {
        _ if tls_error(&error) == Some(&not_pinned) => {
            NetError::Invalid(format!("cannot trust {origin}: its certificate is not the one that is pinned"))
        }
        cause if cause.is::<NotPublic>() => NetError::Denied { origin, private: true, redirected_by: None },
        cause if is_untrusted => NetError::Invalid(format!("cannot trust {origin}: {cause}")),
        cause => NetError::Unreachable { origin, cause: cause.to_string() },
    }
}
