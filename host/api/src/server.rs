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
use berth_manager::{Certificate, JobManager};
use berth_net::Fingerprint;
use berth_runner::Node;
use berth_services::ServiceManager;
use governor::{DefaultKeyedRateLimiter, Quota};
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio_rustls::TlsAcceptor;
use tower_http::cors::{Any, CorsLayer};
use tower_service::Service;

use crate::audit::AuditedRequest;
use crate::error::ApiError;
use crate::nosana::sockets;
use crate::operator::dashboard::{self, SignIns};
use crate::operator::overview::LastReport;
use crate::session::Session;
use crate::transfers::CopyShares;
use crate::{auth, routes};
use berth_ingress::{Connection, ForDaemon, Listeners, bind, client_network, tls};
use berth_job::Diagnostic;

/// The time limit for a TLS handshake and for a request's head. It also ends an idle connection.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How many clients the rate limiter tracks before it forgets those that have been quiet.
const MAX_CLIENTS: usize = 10_000;

/// The API's sockets. They are bound before the daemon takes up any job, so a failure to bind disturbs no job.
pub struct ApiListeners {
    public: TcpListener,
    tls: Option<TlsAcceptor>,
    /// The loopback listener that the ingress forwards to.
    inner: TcpListener,
    /// The Unix socket that `berth` commands use.
    local: UnixListener,
    pub url: String,
    /// The fingerprint of the API's certificate, if it speaks TLS.
    pub fingerprint: Option<Fingerprint>,
    pub for_ingress: ForDaemon,
    pub sign_ins: Arc<SignIns>,
}

/// What a rate of requests is counted for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Client {
    User(String),
    Network(IpAddr),
}

struct Gate {
    manager: Arc<JobManager>,
    rates: DefaultKeyedRateLimiter<Client>,
}

impl ApiListeners {
    /// Binds the API's sockets. The caller must hold the daemon's lock.
    /// With `takes_any_port`, a free port stands in for one that is taken.
    pub fn open(node: &Node, takes_any_port: bool) -> Result<Self, Diagnostic> {
        let settings = &node.config.serve;
        let certificate = settings.uses_tls().then(|| Certificate::of_node(&node.home, settings)).transpose()?;
        let tls = certificate.as_ref().map(|it| tls::acceptor(&it.chain, &it.key)).transpose()?;
        let fingerprint = certificate.as_ref().map(Certificate::fingerprint).transpose()?;
        let listen = |address: SocketAddr| {
            bind(address).and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|cause| {
                Diagnostic::invalid(format!("cannot listen on {address}: {cause}"), "give a free address with --listen")
            })
        };
        let (address, public) = match listen(settings.listen) {
            Err(_) if takes_any_port => listen((settings.listen.ip(), 0).into())?,
            other => other?,
        };
        let (inner_address, inner) = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let local = node.home.daemon_socket().and_then(|(_folder, path)| {
            fs::remove_file(&path).ok();
            UnixListener::bind(&path)
                .and_then(|it| fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| it))
        });
        let local = local.map_err(|cause| {
            Diagnostic::invalid(
                format!("cannot make manager.sock in {}: {cause}", node.home.path().display()),
                "check its permissions",
            )
        })?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let reachable =
            if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address };
        let url = format!("{scheme}://{address}");
        let sign_ins = SignIns::new(format!("{scheme}://{reachable}"));
        Ok(Self {
            public,
            tls,
            inner,
            local,
            url,
            fingerprint,
            sign_ins,
            for_ingress: ForDaemon {
                api: inner_address,
                node: node.config.joins_market().then(|| node.key.address()),
                store: node.store.clone(),
                services: Arc::default(),
            },
        })
    }

    /// Serves the API in the background for as long as the process lives.
    pub fn serve(self, manager: &Arc<JobManager>, services: Arc<ServiceManager>) {
        let Self { public, tls, inner, local, sign_ins, .. } = self;
        let settings = manager.node().config.serve.clone();
        let rates = DefaultKeyedRateLimiter::keyed(Quota::per_second(settings.requests_per_second));
        let methods = [Method::GET, Method::POST, Method::DELETE];
        let router = Router::from(routes::routes())
            .fallback(async || ApiError::not_found("there is no such route; /openapi.json lists them"))
            .method_not_allowed_fallback(async || {
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
            })
            .with_state(manager.clone())
            .layer(Extension(sign_ins))
            .layer(Extension(services))
            .layer(Extension(LastReport::default()))
            .layer(Extension(CopyShares::default()))
            .layer(from_fn_with_state(Arc::new(Gate { manager: manager.clone(), rates }), admit))
            .layer(
                CorsLayer::new().allow_origin(Any).allow_methods(methods).allow_headers([AUTHORIZATION, CONTENT_TYPE]),
            );
        for (listener, tls, is_forwarded) in [(public, tls, false), (inner, None, true)] {
            let router = if is_forwarded { router.clone() } else { router.clone().merge(dashboard::files()) };
            let router = router.layer(map_response(async |it: Response| ([(X_CONTENT_TYPE_OPTIONS, "nosniff")], it)));
            let manager = manager.clone();
            let greet = move |Connection { stream, peer, seat }| {
                let session = Session::new(seat, peer.ip(), is_forwarded);
                let manager = manager.clone();
                let router = router.clone();
                let tls = tls.clone();
                async move {
                    let Some(tls) = tls else { return converse(stream, router, session, manager).await };
                    if let Ok(Ok(stream)) = tokio::time::timeout(GREETING_TIMEOUT, tls.accept(stream)).await {
                        converse(stream, router, session, manager).await;
                    }
                }
            };
            tokio::spawn(async move {
                Listeners::on_this_runtime(settings.connections.get()).accept(listener, greet).await
            });
        }
        let manager = manager.clone();
        tokio::spawn(async move {
            loop {
                match local.accept().await {
                    Ok((stream, _)) => {
                        drop(tokio::spawn(converse(stream, router.clone(), Session::default(), manager.clone())))
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    session: Session,
    manager: Arc<JobManager>,
) {
    let session = Arc::new(session);
    let user_changes = manager.user_changes();
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(session.clone());
        router.clone().call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    tokio::select! {
        biased;
        () = session.revoked(&manager, user_changes) => {}
        _ = server.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
    }
}

async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let session = Session::of(&parts);
    let forwarded = parts.headers.get("x-forwarded-for").filter(|_| session.is_forwarded);
    let address = forwarded.and_then(|it| it.to_str().ok()?.parse().ok()).or(session.peer);
    let client = match session.identify(&gate.manager.node(), &auth::header_of(&parts.headers), address) {
        Some(caller) => caller.confined_to().map(|user| Client::User(user.into())),
        None => address.map(|address| Client::Network(client_network(address))),
    };
    if gate.rates.len() > MAX_CLIENTS {
        gate.rates.retain_recent();
    }
    if client.is_some_and(|client| gate.rates.check_key(&client).is_err()) {
        return ([(RETRY_AFTER, "1")], ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests"))
            .into_response();
    }
    if let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut parts, &()).await {
        return sockets::limited(upgrade).on_upgrade(async move |socket| {
            // The socket outlasts its HTTP connection, so it takes over the session.
            let evicted = session.seat.as_ref().map(|seat| seat.evicted.clone()).unwrap_or_default();
            tokio::select! {
                biased;
                () = session.revoked(&gate.manager, gate.manager.user_changes()) => {}
                () = evicted.cancelled() => {}
                () = sockets::attend(socket, &gate.manager, &session) => {}
            }
        });
    }
    let mut audited = AuditedRequest::new(session, &parts.method, parts.uri.path());
    let response = next.run(Request::from_parts(parts, body)).await;
    audited.status = Some(response.status());
    response
}
