//! One client's connections to containers. No other client ever uses them, so a reply cannot go astray.

use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;

use crate::doors::dial;

const MOST_KEPT: usize = 8;

pub(super) type Body = Either<Incoming, Full<Bytes>>;

#[derive(Default)]
pub(super) struct Upstreams(Mutex<Vec<(SocketAddr, SendRequest<Body>)>>);

/// A copy to send again, if that can do no harm.
fn spare(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Either::Right(Full::default()));
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}

async fn connect(address: SocketAddr) -> Result<SendRequest<Body>, String> {
    let stream = dial(address).await.map_err(|cause| format!("takes no connection: {}", cause.kind()))?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(no_reply)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn no_reply(cause: hyper::Error) -> String {
    if cause.is_user() {
        "did not get the whole request, which broke off".into()
    } else {
        format!("gave no HTTP reply: {cause}")
    }
}

impl Upstreams {
    fn kept(&self) -> MutexGuard<'_, Vec<(SocketAddr, SendRequest<Body>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, address: SocketAddr) -> Option<SendRequest<Body>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|(its, _)| *its == address)?;
        Some(kept.remove(position).1)
    }

    fn keep(&self, address: SocketAddr, sender: SendRequest<Body>) {
        let mut kept = self.kept();
        kept.insert(0, (address, sender));
        kept.truncate(MOST_KEPT);
    }

    /// Sends the request to the first of `containers` that takes it. The error says what the last one did.
    pub async fn send(
        &self,
        containers: impl Iterator<Item = SocketAddr>,
        request: Request<Incoming>,
    ) -> Result<Response<Incoming>, String> {
        let (mut request, mut refusal) = (request.map(Either::Left), String::new());
        for address in containers {
            if let Some(mut sender) = self.take(address)
                && sender.ready().await.is_ok()
            {
                // A service may close an idle connection just as it is used.
                let spare = spare(&request);
                match sender.try_send_request(request).await {
                    Ok(response) => {
                        self.keep(address, sender);
                        return Ok(response);
                    }
                    Err(mut error) => {
                        request = error.take_message().or(spare).ok_or_else(|| no_reply(error.into_error()))?
                    }
                }
            }
            match connect(address).await {
                Ok(mut sender) => {
                    let response = sender.send_request(request).await.map_err(no_reply)?;
                    self.keep(address, sender);
                    return Ok(response);
                }
                Err(cause) => refusal = cause,
            }
        }
        Err(refusal)
    }
}
