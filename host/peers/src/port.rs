//! The port at which members of the fleet ask for files.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use berth_cache::peers::wire::{self, PeerRequest};
use berth_cache::peers::{PeerAnswer, Sharing};
use berth_fleet::PeerContact;
use berth_ingress::{Connection, Listeners, Seat, bind, tls};
use berth_job::units::Rate;
use berth_job::{Code, Diagnostic};
use berth_net::address::is_public;
use berth_net::{Bytes, Fingerprint, RateLimit};
use berth_runner::Node;
use berth_store::random_text;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_RANGE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::addresses;

/// The time limit for a TLS handshake and for a request's head. It also ends an idle connection.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of a file is read at once. A connection holds about two such pieces.
const PIECE_BYTES: u64 = 256 << 10;

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

struct Port {
    sharing: Arc<Sharing>,
    tls: TlsAcceptor,
    /// The `Authorization` of a member.
    authorization: String,
    identity: String,
    rate_limit: Option<Arc<RateLimit>>,
}

/// Binds the port, and gives the addresses to announce.
fn listen(wanted: Option<SocketAddr>) -> Result<(Vec<TcpListener>, Vec<SocketAddr>), Diagnostic> {
    let open = |address| bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let Some(wanted) = wanted else {
        let private = addresses::choose(addresses::of_machine(), |address| !is_public(address));
        // An address may be going away, or not be usable yet. A node with no port can still fetch.
        let (bound, listeners) = private.into_iter().filter_map(|address| open((address, 0).into()).ok()).unzip();
        return Ok((listeners, bound));
    };
    let (bound, listener) = open(wanted).map_err(|cause| {
        let help = "give a free address of this machine in `cache.peer-listen`, or remove the key";
        Diagnostic::invalid(format!("cannot listen for peers on {wanted}: {cause}"), help)
    })?;
    let reachable = match bound.ip().is_unspecified() {
        true => addresses::choose(addresses::of_machine(), |address| address.is_ipv4() || bound.is_ipv6()),
        false => vec![bound.ip()],
    };
    Ok((vec![listener], reachable.into_iter().map(|address| (address, bound.port()).into()).collect()))
}

/// Begins to serve, and gives what a member needs to get in.
pub(crate) fn open(node: &Node) -> Result<PeerContact, Diagnostic> {
    let made = rcgen::generate_simple_self_signed(["berth-peer".into()]);
    let made = made.map_err(|cause| Diagnostic::new(Code::Internal, format!("cannot make a certificate: {cause}")))?;
    let fingerprint = Fingerprint::of(made.cert.der());
    let token = random_text(64, 16)?;
    let (listeners, addresses) = listen(node.config.cache.peer_listen)?;
    let port = Arc::new(Port {
        sharing: node.artifacts.cache.sharing.clone(),
        tls: tls::acceptor_in_memory(made.cert.der().clone(), made.signing_key.into())?,
        authorization: format!("Bearer {token}"),
        identity: fingerprint.hex(),
        rate_limit: node.config.http.rate_limit.clone(),
    });
    let threads = Listeners::default();
    for listener in listeners {
        let threads = threads.clone();
        let port = port.clone();
        tokio::spawn(
            async move { threads.accept(listener, move |connection| port.clone().converse(connection)).await },
        );
    }
    let max_rate = node.config.cache.max_rate.map(Rate::bytes_per_second);
    Ok(PeerContact { name: node.config.node_name(), addresses, fingerprint, token, max_rate })
}

fn pieces_of(file: File, range: Range<u64>) -> BoxStream<'static, io::Result<Bytes>> {
    let file = Arc::new(file);
    let starts = std::iter::successors(Some(range.start), |start| start.checked_add(PIECE_BYTES));
    let read = move |start: u64| {
        let file = file.clone();
        let length = usize::try_from((range.end - start).min(PIECE_BYTES)).unwrap_or(0);
        let reading = tokio::task::spawn_blocking(move || {
            let mut piece = vec![0; length];
            file.read_exact_at(&mut piece, start).map(|()| piece.into())
        });
        async { reading.await? }
    };
    stream::iter(starts.take_while(move |start| *start < range.end)).then(read).boxed()
}

impl Port {
    async fn converse(self: Arc<Self>, Connection { stream, peer, seat }: Connection) {
        let Ok(Ok(stream)) = tokio::time::timeout(GREETING_TIMEOUT, self.tls.accept(stream)).await else { return };
        let service = service_fn(async |request| Ok::<_, Infallible>(self.answer(request, peer, &seat).await));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT).max_buf_size(64 << 10);
        server.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    async fn answer(&self, request: Request<Incoming>, asker: SocketAddr, seat: &Seat) -> Response<Body> {
        let given = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(given.ct_eq(self.authorization.as_bytes())) {
            return reply(StatusCode::UNAUTHORIZED, [(CONNECTION.as_str(), "close".into())], None);
        }
        // Each member's machine has a share of the connections, and keeps it however many strangers come.
        if !seat.claim(&asker.ip().to_string(), None) {
            return reply(StatusCode::TOO_MANY_REQUESTS, [], None);
        }
        let answer = match PeerRequest::parse(request.uri().path(), request.headers()) {
            _ if request.method() != Method::GET => return reply(StatusCode::METHOD_NOT_ALLOWED, [], None),
            _ if request.uri().path() == "/" => return reply(StatusCode::NO_CONTENT, [], None),
            Some(request) => self.sharing.answer(&request, &self.identity).await,
            None => return reply(StatusCode::BAD_REQUEST, [], None),
        };
        match answer {
            PeerAnswer::Missing => reply(StatusCode::NOT_FOUND, [], None),
            PeerAnswer::NotYet => reply(StatusCode::ACCEPTED, [], None),
            PeerAnswer::Sha256(digest) => reply(StatusCode::OK, [(wire::SHA256, digest)], None),
            PeerAnswer::Bytes { file, range, size, is_whole } => {
                let headers = [
                    (CONTENT_RANGE.as_str(), format!("bytes {}-{}/{size}", range.start, range.end - 1)),
                    (CONTENT_LENGTH.as_str(), (range.end - range.start).to_string()),
                ];
                let headers = headers.into_iter().chain(is_whole.then(|| (wire::WHOLE, "1".into())));
                let pieces = match self.rate_limit.clone().filter(|_| is_public(asker.ip())) {
                    Some(limit) => limit.pace(pieces_of(file, range)).boxed(),
                    None => pieces_of(file, range),
                };
                reply(StatusCode::PARTIAL_CONTENT, headers, Some(pieces))
            }
        }
    }
}

fn reply<'a>(
    status: StatusCode,
    headers: impl IntoIterator<Item = (&'a str, String)>,
    pieces: Option<BoxStream<'static, io::Result<Bytes>>>,
) -> Response<Body> {
    let frames = pieces.unwrap_or_else(|| stream::empty().boxed()).map_ok(Frame::data).boxed();
    let mut response = Response::new(StreamBody::new(frames));
    *response.status_mut() = status;
    let parse = |(name, value): (&str, String)| name.parse::<http::HeaderName>().ok().zip(value.parse().ok());
    response.headers_mut().extend(headers.into_iter().filter_map(parse));
    response
}
