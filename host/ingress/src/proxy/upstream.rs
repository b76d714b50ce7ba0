//! One client's connections to containers. No other client ever uses them, so a reply cannot go astray.
//!
//! A service may close a kept connection at any moment, and nothing then tells whether it saw the request that was on
//! its way. So only a request that changes nothing, and of which there is a copy, goes on a kept connection, and is sent
//! again if that fails. Every other request gets a connection of its own, as in nginx by default, and is never sent
//! twice. gRPC calls share one HTTP/2 connection, which is closed by agreement.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{CONNECTION, HOST, HeaderValue};
use http::{Request, Response, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::service_stream::ServiceStream;
use super::upload::Upload;
use crate::listeners::dial;

/// The most headers in a service's reply. It is above hyper's own 100, which a service with many cookies can pass.
const MAX_REPLY_HEADERS: usize = 256;

const MAX_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct Upstreams {
    http1: Kept<http1::SendRequest<Upload>>,
    http2: Kept<http2::SendRequest<Upload>>,
    /// Whether the client has several requests under way at once, so that a kept connection may be busy for long.
    is_multiplexed: AtomicBool,
}

/// The connections that may be used again, the newest first.
struct Kept<T>(Mutex<Vec<(SocketAddr, T)>>);

pub(super) enum SendError {
    /// The container took no connection, so the request is untouched.
    NotSent(Box<Request<Upload>>, ErrorKind),
    /// What the container did in place of a reply.
    NoReply(String),
}

type Sent = Result<Response<Incoming>, SendError>;

impl From<hyper::Error> for SendError {
    fn from(cause: hyper::Error) -> Self {
        Self::NoReply(match cause.is_user() {
            true => "did not get the whole request, which broke off".into(),
            false => format!("gave no HTTP reply: {cause}"),
        })
    }
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Kept<T> {
    fn take(&self, address: SocketAddr, will_do: impl Fn(&T) -> bool) -> Option<T> {
        let mut kept = self.0.lock();
        let position = kept.iter().position(|(its, sender)| *its == address && will_do(sender))?;
        Some(kept.remove(position).1)
    }

    fn keep(&self, address: SocketAddr, sender: T) {
        let mut kept = self.0.lock();
        kept.insert(0, (address, sender));
        kept.truncate(MAX_KEPT);
    }
}

/// A copy of the request, if sending it twice can do no harm.
fn copy_to_repeat(request: &Request<Upload>) -> Option<Request<Upload>> {
    let mut copy = Request::new(request.body().copy_to_repeat(request.method())?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}

async fn connect(address: SocketAddr, request: Request<Upload>) -> Result<(TcpStream, Request<Upload>), SendError> {
    match dial(address).await {
        Ok(stream) => Ok((stream, request)),
        Err(cause) => Err(SendError::NotSent(request.into(), cause.kind())),
    }
}

async fn handshake(stream: ServiceStream) -> hyper::Result<http1::SendRequest<Upload>> {
    let (sender, connection) =
        http1::Builder::new().max_headers(MAX_REPLY_HEADERS).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn send_once(address: SocketAddr, request: Request<Upload>) -> Sent {
    let (stream, mut request) = connect(address, request).await?;
    // An upgrade has this header already.
    request.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    let refusal = CancellationToken::new();
    let has_body = !request.body().is_end_stream();
    let mut sender = handshake(ServiceStream::single_use(stream, has_body, refusal.clone())).await?;
    let response = sender.send_request(request).await?;
    // After a success the service may still want the body, as when it answers while it reads.
    if response.status().as_u16() >= 300 {
        refusal.cancel();
    }
    Ok(response)
}

/// Moves a request's host into its target, where HTTP/2 has it.
fn put_host_in_target(request: &mut Request<Upload>) {
    let Some(host) = request.headers_mut().remove(HOST) else { return };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    if let Ok(target) = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(path).build() {
        *request.uri_mut() = target;
    }
}

impl Upstreams {
    pub fn expect_several_at_once(&self) {
        self.is_multiplexed.store(true, Ordering::Relaxed);
    }

    async fn send_and_keep(
        &self,
        address: SocketAddr,
        mut sender: http1::SendRequest<Upload>,
        request: Request<Upload>,
    ) -> hyper::Result<Response<Incoming>> {
        let response = sender.send_request(request).await?;
        self.http1.keep(address, sender);
        Ok(response)
    }

    async fn send_http1(&self, address: SocketAddr, request: Request<Upload>) -> Sent {
        let may_wait = !self.is_multiplexed.load(Ordering::Relaxed);
        // A kept connection that is not used is closed, since a service may serve only one at a time.
        let kept = self.http1.take(address, |sender| may_wait || sender.is_ready());
        let Some(copy) = copy_to_repeat(&request) else {
            drop(kept);
            return Box::pin(send_once(address, request)).await;
        };
        if let Some(mut sender) = kept
            && sender.ready().await.is_ok()
        {
            match self.send_and_keep(address, sender, copy).await {
                Err(cause) if !cause.is_parse() => {}
                outcome => return Ok(outcome?),
            }
        }
        Box::pin(self.send_on_new_connection(address, request)).await
    }

    async fn send_on_new_connection(&self, address: SocketAddr, request: Request<Upload>) -> Sent {
        let (stream, request) = connect(address, request).await?;
        let sender = handshake(ServiceStream::reusable(stream)).await?;
        Ok(self.send_and_keep(address, sender, request).await?)
    }

    async fn send_http2(&self, address: SocketAddr, mut request: Request<Upload>) -> Sent {
        put_host_in_target(&mut request);
        if let Some(mut sender) = self.http2.take(address, |sender| !sender.is_closed()) {
            self.http2.keep(address, sender.clone());
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut failure) => request = failure.take_message().ok_or_else(|| failure.into_error())?,
            }
        }
        let (stream, request) = connect(address, request).await?;
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        self.http2.keep(address, sender.clone());
        Ok(sender.send_request(request).await?)
    }

    /// Sends a request in the version of HTTP that it states. The rarer ways are boxed, so that they do not make every
    /// request's future large.
    pub async fn send(&self, address: SocketAddr, request: Request<Upload>) -> Sent {
        match request.version() {
            Version::HTTP_2 => Box::pin(self.send_http2(address, request)).await,
            _ => self.send_http1(address, request).await,
        }
    }

    /// Sends the request to the first of `containers` that takes it. The error says what the last one did.
    pub async fn send_to_any(
        &self,
        containers: impl Iterator<Item = SocketAddr>,
        mut request: Request<Upload>,
    ) -> Result<Response<Incoming>, String> {
        let mut failure = String::new();
        for address in containers {
            match self.send(address, request).await {
                Ok(response) => return Ok(response),
                Err(SendError::NoReply(what)) => return Err(what),
                Err(SendError::NotSent(unsent, cause)) => {
                    request = *unsent;
                    failure = format!("takes no connection: {cause}");
                }
            }
        }
        Err(failure)
    }
}
