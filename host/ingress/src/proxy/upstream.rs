//! One client's connections to containers. No other client ever uses them, so a reply cannot go astray.
//!
//! A service may close a kept connection at any moment, and nothing then tells whether it saw the request that was on
//! its way. So only a request that changes nothing and has no body goes on a kept connection, and is sent again if that
//! fails. Every other request gets a connection of its own, as in nginx by default, and is never sent twice.

use std::net::SocketAddr;

use http::header::{CONNECTION, HeaderValue};
use http::{Request, Response};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::service_stream::ServiceStream;
use super::upload::Upload;
use crate::listeners::dial;

/// The most headers in a service's reply. It is above hyper's own 100, which a service with many cookies can pass.
const MAX_REPLY_HEADERS: usize = 256;

const MAX_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct Upstreams(Mutex<Vec<(SocketAddr, SendRequest<Upload>)>>);

/// Whether sending the request twice can do no harm.
fn is_repeatable(request: &Request<Upload>) -> bool {
    request.method().is_safe() && request.body().is_end_stream()
}

/// Copies a request that has no body.
fn copy_of(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

async fn handshake(stream: ServiceStream) -> hyper::Result<SendRequest<Upload>> {
    let (sender, connection) =
        http1::Builder::new().max_headers(MAX_REPLY_HEADERS).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn send_once(stream: TcpStream, mut request: Request<Upload>) -> hyper::Result<Response<Incoming>> {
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

fn no_reply(cause: hyper::Error) -> String {
    if cause.is_user() {
        "did not get the whole request, which broke off".into()
    } else {
        format!("gave no HTTP reply: {cause}")
    }
}

impl Upstreams {
    fn kept(&self) -> MutexGuard<'_, Vec<(SocketAddr, SendRequest<Upload>)>> {
        self.0.lock()
    }

    fn take(&self, address: SocketAddr) -> Option<SendRequest<Upload>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|(its, _)| *its == address)?;
        Some(kept.remove(position).1)
    }

    fn keep(&self, address: SocketAddr, sender: SendRequest<Upload>) {
        let mut kept = self.kept();
        kept.insert(0, (address, sender));
        kept.truncate(MAX_KEPT);
    }

    async fn send_and_keep(
        &self,
        address: SocketAddr,
        mut sender: SendRequest<Upload>,
        request: Request<Upload>,
    ) -> hyper::Result<Response<Incoming>> {
        let response = sender.send_request(request).await?;
        self.keep(address, sender);
        Ok(response)
    }

    /// Sends the request to the first of `containers` that takes it. The error says what the last one did.
    pub async fn send(
        &self,
        containers: impl Iterator<Item = SocketAddr>,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, String> {
        let is_repeatable = is_repeatable(&request);
        let mut failure = String::new();
        for address in containers {
            // A kept connection that is not used is closed, since a service may serve only one at a time.
            if let Some(mut sender) = self.take(address).filter(|_| is_repeatable)
                && sender.ready().await.is_ok()
            {
                match self.send_and_keep(address, sender, copy_of(&request)).await {
                    Err(cause) if !cause.is_parse() => {}
                    outcome => return outcome.map_err(no_reply),
                }
            }
            match dial(address).await {
                Ok(stream) if is_repeatable => {
                    let sender = handshake(ServiceStream::reusable(stream)).await.map_err(no_reply)?;
                    return self.send_and_keep(address, sender, request).await.map_err(no_reply);
                }
                Ok(stream) => return send_once(stream, request).await.map_err(no_reply),
                Err(cause) => failure = format!("takes no connection: {}", cause.kind()),
            }
        }
        Err(failure)
    }
}
