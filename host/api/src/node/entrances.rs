//! The sockets that lead to the API, and what every request passes on its way in.

use std::fs::{self, Permissions};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State, WebSocketUpgrade};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use berth_node::Node;
use berth_node::daemon::Daemon;
use governor::{DefaultKeyedRateLimiter, Quota};
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tower_http::cors::{Any, CorsLayer};
use tower_service::Service;

use super::dashboard::{self, SignIns};
use super::failure::Failure;
use super::{auth, sockets};
use crate::doors::{Visitor, bind};
use crate::{Doors, ForDaemon, OpenError, tls};

/// For a TLS handshake, and for a request's head, which also ends an idle connection.
const LONGEST_GREETING: Duration = Duration::from_secs(30);
const MOST_HEAD_BYTES: usize = 64 << 10;
/// Beyond so many, those that have been quiet are forgotten.
const MOST_CLIENTS: usize = 10_000;

/// Bound before the daemon takes up any job, so that a mistake here disturbs none.
pub struct Entrances {
    public: TcpListener,
    tls: Option<TlsAcceptor>,
    /// On loopback, for the ingress.
    inner: TcpListener,
    /// For the commands.
    local: UnixListener,
    pub url: String,
    pub for_ingress: ForDaemon,
    pub sign_ins: Arc<SignIns>,
}

#[derive(Clone, Default)]
struct Client {
    address: Option<IpAddr>,
    is_forwarded: bool,
    /// A socket holds it too, since it outlasts its HTTP connection.
    _place: Option<Arc<OwnedSemaphorePermit>>,
}

struct Gate {
    daemon: Arc<Daemon>,
    rates: DefaultKeyedRateLimiter<IpAddr>,
}

impl Entrances {
    /// The caller holds the daemon's lock.
    pub fn open(node: &Node) -> Result<Self, OpenError> {
        let settings = &node.config.serve;
        let files = settings.certificate.as_deref().zip(settings.key.as_deref());
        let tls = files.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let listen = |address: SocketAddr| {
            bind(address).and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|cause| {
                OpenError::new(format!("cannot listen on {address}: {cause}"), "give a free address with --listen")
            })
        };
        let ((address, public), (inner_address, inner)) =
            (listen(settings.listen)?, listen((Ipv4Addr::LOCALHOST, 0).into())?);
        let local = node.home.daemon_socket().and_then(|(_folder, path)| {
            fs::remove_file(&path).ok();
            UnixListener::bind(&path)
                .and_then(|it| fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| it))
        });
        let local = local.map_err(|cause| {
            OpenError::new(
                format!("cannot make daemon.sock in {}: {cause}", node.home.path().display()),
                "check its permissions",
            )
        })?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let reachable =
            if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address };
        let (url, sign_ins) = (format!("{scheme}://{address}"), SignIns::new(format!("{scheme}://{reachable}")));
        Ok(Self {
            public,
            tls,
            inner,
            local,
            url,
            sign_ins,
            for_ingress: ForDaemon { api: [inner_address].into(), store: node.store.clone() },
        })
    }

    /// For as long as the process lives.
    pub fn serve(self, daemon: &Arc<Daemon>) {
        let (Self { public, tls, inner, local, sign_ins, .. }, settings) = (self, daemon.node().config.serve.clone());
        let rates = DefaultKeyedRateLimiter::keyed(Quota::per_second(settings.requests_per_second));
        let methods = [Method::GET, Method::POST, Method::DELETE];
        let router = Router::from(super::routes())
            .fallback(async || Failure::not_found("there is no such route; /openapi.json lists them"))
            .with_state(daemon.clone())
            .layer(Extension(sign_ins))
            .layer(from_fn_with_state(Arc::new(Gate { daemon: daemon.clone(), rates }), admit))
            .layer(
                CorsLayer::new().allow_origin(Any).allow_methods(methods).allow_headers([AUTHORIZATION, CONTENT_TYPE]),
            );
        for (listener, tls, is_forwarded) in [(public, tls, false), (inner, None, true)] {
            let router = if is_forwarded { router.clone() } else { router.clone().merge(dashboard::files()) };
            let router = router.layer(map_response(async |it: Response| ([(X_CONTENT_TYPE_OPTIONS, "nosniff")], it)));
            let greet = move |Visitor { stream, peer, place }| {
                let client = Client { address: Some(peer.ip()), is_forwarded, _place: Some(Arc::new(place)) };
                let (router, tls) = (router.clone(), tls.clone());
                async move {
                    let Some(tls) = tls else { return converse(stream, router, client).await };
                    if let Ok(Ok(stream)) = tokio::time::timeout(LONGEST_GREETING, tls.accept(stream)).await {
                        converse(stream, router, client).await;
                    }
                }
            };
            tokio::spawn(
                async move { Doors::on_this_runtime(settings.connections.get()).accept(listener, greet).await },
            );
        }
        tokio::spawn(async move {
            loop {
                match local.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(converse(stream, router.clone(), Client::default()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router, client: Client) {
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(client.clone());
        router.clone().call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(LONGEST_GREETING).max_buf_size(MOST_HEAD_BYTES);
    server.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
}

/// One who has an IPv6 address has its whole network.
fn counted_as(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        other => other,
    }
}

async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let client = parts.extensions.get::<Client>().cloned().unwrap_or_default();
    let forwarded = parts.headers.get("x-forwarded-for").filter(|_| client.is_forwarded);
    let address = forwarded.and_then(|it| it.to_str().ok()?.parse().ok()).or(client.address);
    if gate.rates.len() > MOST_CLIENTS {
        gate.rates.retain_recent();
    }
    if address.is_some_and(|address| gate.rates.check_key(&counted_as(address)).is_err())
        && !auth::is_operator(&gate.daemon.node(), &auth::header_of(&parts.headers))
    {
        return ([(RETRY_AFTER, "1")], Failure::new(StatusCode::TOO_MANY_REQUESTS, "too many requests"))
            .into_response();
    }
    match WebSocketUpgrade::from_request_parts(&mut parts, &()).await {
        Ok(upgrade) => sockets::limited(upgrade).on_upgrade(async move |socket| {
            sockets::attend(socket, &gate.daemon).await;
            drop(client);
        }),
        Err(_) => next.run(Request::from_parts(parts, body)).await,
    }
}
