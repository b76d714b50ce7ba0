//! Answers the requests of one client connection: finds out what each is for, and passes it on.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{CONNECTION, HOST, HeaderValue};
use http::{Method, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;

use super::access::Credentials;
use super::headers;
use super::reply::{Refusal, Reply};
use super::shared::Ingress;
use super::upload::Upload;
use super::upstream::Upstreams;
use crate::services::{MODELS_LABEL, Ticket};
use crate::{Seat, client_network};

pub(super) struct ClientConnection {
    pub ingress: Arc<Ingress>,
    /// The client's IP address.
    address: HeaderValue,
    /// The address that it is counted as.
    pub network: IpAddr,
    port: HeaderValue,
    pub upstreams: Upstreams,
    seat: Arc<Seat>,
    /// Each request has a clone until its reply has been sent.
    activity: Arc<()>,
    was_used: AtomicBool,
}

/// One request on its way through the ingress.
pub(super) struct Exchange {
    pub client: Arc<ClientConnection>,
    pub host: HeaderValue,
    pub credentials: Credentials,
    is_http2: bool,
    /// The seat of an HTTP/2 stream.
    seat: Option<Arc<Seat>>,
    /// The client's side of a WebSocket.
    upgrade: Option<OnUpgrade>,
}

impl ClientConnection {
    pub fn new(ingress: Arc<Ingress>, peer: SocketAddr, seat: Arc<Seat>) -> Arc<Self> {
        let address = HeaderValue::try_from(peer.ip().to_canonical().to_string());
        Arc::new(Self {
            address: address.unwrap_or(HeaderValue::from_static("unknown")),
            network: client_network(peer.ip()),
            port: ingress.site.port.into(),
            ingress,
            upstreams: Upstreams::default(),
            seat,
            activity: Arc::default(),
            was_used: false.into(),
        })
    }

    /// Whether no request has been under way since the last call.
    pub fn has_been_idle(&self) -> bool {
        !self.was_used.swap(Arc::strong_count(&self.activity) > 1, Ordering::Relaxed)
            && Arc::strong_count(&self.activity) == 1
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Reply>, Infallible> {
        let activity = self.activity.clone();
        self.was_used.store(true, Ordering::Relaxed);
        let is_http2 = request.version() == Version::HTTP_2;
        if is_http2 {
            self.upstreams.expect_several_at_once();
        }
        let request = request.map(Upload::new);
        let upload = request.body().state();
        let mut response = self.route(request, is_http2).await;
        if is_http2 {
            headers::fit_to_http2(response.headers_mut());
        } else if upload.is_unfinished() {
            // The rest of the body is not waited for without end, so the client must not count on this connection.
            response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        response.body_mut().activity = Some(activity);
        Ok(response)
    }

    async fn route(self: Arc<Self>, mut request: Request<Upload>, is_http2: bool) -> Response<Reply> {
        let ingress = self.ingress.clone();
        let token = ingress.token.as_ref().map(ExposeSecret::expose_secret);
        let credentials = Credentials::take(request.headers_mut(), token);
        let host = match take_host(&mut request) {
            Ok(host) => host,
            Err(refusal) => return refusal.reply(false),
        };
        let label = host.to_str().ok().and_then(|host| headers::route_id(host, &ingress.site.domain));
        let exchange = Exchange { client: self, host, credentials, is_http2, seat: None, upgrade: None };
        let Some(directory) = &ingress.services else { return exchange.send_to_job(label, None, request).await };
        let table = directory.table().await;
        match ingress.only_service.as_ref().or(label.as_ref()).and_then(|name| table.by_name.get(name)) {
            Some(service) => exchange.send_to_service(service, request).await,
            None if ingress.only_service.is_some() => Refusal::not_found("this service has been removed").reply(false),
            None if is_openai_path(&request) && label.as_deref().is_none_or(|label| label == MODELS_LABEL) => {
                exchange.send_to_model(&table, request).await
            }
            None => exchange.send_to_job(label, Some(&table), request).await,
        }
    }
}

pub(super) fn is_openai_path(request: &Request<Upload>) -> bool {
    request.uri().path().starts_with("/v1/")
}

impl Exchange {
    /// Counts the request against the share of an owner and of one of their addresses.
    pub fn claim(&mut self, owner: &str, label: &str) -> Result<(), Refusal> {
        let connection = &self.client.seat;
        let mut has_room = connection.claim(owner, Some(label));
        if self.is_http2 && has_room {
            self.seat = connection.for_stream().filter(|seat| seat.claim(owner, Some(label)));
            has_room = self.seat.is_some();
        }
        has_room
            .then_some(())
            .ok_or_else(|| Refusal::over_limit("this service has its share of the node's connections"))
    }

    /// Makes the request what a container is to get. Only gRPC stays HTTP/2, since few servers speak that without TLS.
    pub fn prepare(&mut self, request: &mut Request<Upload>) {
        let client = &self.client;
        self.upgrade = headers::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut *request));
        let is_grpc = self.is_http2 && headers::is_grpc(request.headers());
        let headers = request.headers_mut();
        let scheme = HeaderValue::from_static(if client.ingress.site.is_secure { "https" } else { "http" });
        headers::pass_on(headers, self.upgrade.is_some());
        if self.is_http2 {
            headers::join_cookies(headers);
        }
        headers.insert(HOST, self.host.clone());
        headers::set_forwarded(headers, [client.address.clone(), self.host.clone(), scheme, client.port.clone()]);
        *request.version_mut() = if is_grpc { Version::HTTP_2 } else { Version::HTTP_11 };
    }

    /// Makes a container's reply what the client is to get. The request is in flight on `ticket` until that has ended.
    pub fn finish(
        self,
        mut response: Response<Incoming>,
        mut ticket: Option<Ticket>,
    ) -> Result<Response<Reply>, Refusal> {
        let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if has_switched {
            let ours = self.upgrade.ok_or_else(|| Refusal::bad_gateway("switched protocols unasked"))?;
            let splicing = splice(self.client.clone(), ours, hyper::upgrade::on(&mut response), ticket.take());
            self.client.ingress.tasks.spawn(splicing);
        }
        headers::pass_on(response.headers_mut(), has_switched);
        *response.version_mut() = Version::HTTP_11;
        let mut response = response.map(Reply::of_container);
        response.body_mut().ticket = ticket;
        response.body_mut().seat = self.seat;
        Ok(response)
    }
}

/// Copies bytes both ways after an upgrade. The connection keeps its seat meanwhile, and the request stays in flight.
async fn splice(_client: Arc<ClientConnection>, ours: OnUpgrade, theirs: OnUpgrade, _ticket: Option<Ticket>) {
    if let Ok((ours, theirs)) = tokio::try_join!(ours, theirs) {
        tokio::io::copy_bidirectional(&mut TokioIo::new(ours), &mut TokioIo::new(theirs)).await.ok();
    }
}

/// The host that the request is for. A target such as `http://host/path` names it, and is cut down to its path.
fn take_host(request: &mut Request<Upload>) -> Result<HeaderValue, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_request", "this is not a forward proxy"));
    }
    let host = match request.uri().authority().map(|authority| HeaderValue::from_str(authority.as_str())) {
        Some(host) => {
            *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
            host.ok()
        }
        None => request.headers().get(HOST).cloned(),
    };
    host.ok_or_else(|| Refusal::bad_request("the request names no host"))
}
