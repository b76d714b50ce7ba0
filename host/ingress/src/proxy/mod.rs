//! The ingress: one port, behind which the `Host` header chooses a job's container.
//!
//! Processes of one node that have the same `[ingress]` take turns at it, and whichever has it serves all their jobs.

mod access;
mod client;
mod headers;
mod service_stream;
mod shared;
mod upload;
mod upstream;

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

pub use self::shared::ForDaemon;
use self::shared::Ingress;
use backon::{ConstantBuilder, Retryable};
use berth_job::Diagnostic;
use berth_job::endpoint::Site;
use berth_runner::{Events, Node};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use self::client::ClientConnection;
use crate::listeners::{Connection, bind};
use crate::{Listeners, tls};

/// The time limit for a TLS handshake and for a request's head. It also ends an idle connection. Nothing after the head
/// is timed.
const GREETING_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 256 << 10;

fn listen(address: SocketAddr) -> Result<TcpListener, Diagnostic> {
    bind(address).map_err(|cause| {
        let help = "set `ingress.listen` in berth.toml to a free address, or port 0 for any; jobs share a port only if all of `[ingress]` is the same";
        Diagnostic::invalid(format!("the ingress cannot listen on {address}: {cause}"), help)
    })
}

/// Waits until no other process of this node has the port.
async fn take_turn(lock: File) -> Option<File> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(lock.lock().map(|()| lock))).ok()?;
    receiver.await.ok()?.ok()
}

/// Binds the port, with retries, since a process that is killed may release its lock a moment before its port.
async fn take_over(address: SocketAddr) -> Result<TcpListener, Diagnostic> {
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(100);
    (|| async { listen(address) }).retry(pauses).await
}

impl Listeners {
    /// Opens the ingress, and returns the [`Site`] that says what its URLs look like.
    pub fn open_ingress(
        &self,
        node: &Node,
        events: &Events,
        for_daemon: Option<ForDaemon>,
    ) -> Result<Site, Diagnostic> {
        let settings = &node.config.ingress;
        let files = settings.certificate.as_deref().zip(settings.key.as_deref());
        let tls = files.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let address = settings.listen;
        let listeners = self.clone();
        let events = events.clone();
        let lock = (address.port() != 0).then(|| node.home.open_ingress_lock(&node.routes.ingress)).transpose();
        let lock = lock?;
        // A daemon takes the same free port each time, so that URLs outlast it.
        let memory = for_daemon.as_ref().map(|it| &it.store).filter(|_| address.port() == 0);
        let former = memory.and_then(|store| listen(SocketAddr::new(address.ip(), store.ingress_port().ok()??)).ok());
        let is_turn = lock.as_ref().is_none_or(|lock| lock.try_lock().is_ok());
        let listener = is_turn.then(|| former.map_or_else(|| listen(address), Ok)).transpose()?;
        let port = listener.as_ref().and_then(|listener| listener.local_addr().ok()).unwrap_or(address).port();
        memory.map(|store| store.set_ingress_port(port)).transpose()?;
        let site = Site { port, ..settings.site() };
        let ingress = Arc::new(Ingress {
            for_daemon,
            site: site.clone(),
            routes: node.routes.clone(),
            token: settings.token.clone(),
            tls,
            turn: AtomicUsize::new(0),
            closing: self.closing.clone(),
            tasks: self.tasks.clone(),
        });
        self.tasks.spawn(async move {
            let (listener, _turn) = match (listener, lock) {
                (None, Some(lock)) => {
                    let Some(turn) = listeners.closing.run_until_cancelled(take_turn(lock)).await else { return };
                    (take_over(address).await, turn)
                }
                (listener, lock) => (listener.map_or_else(|| listen(address), Ok), lock),
            };
            match listener {
                Ok(listener) => listeners.accept(listener, move |connection| ingress.clone().greet(connection)).await,
                Err(error) => events.warn(None, error.to_string()),
            }
        });
        Ok(site)
    }
}

impl Ingress {
    async fn greet(self: Arc<Self>, Connection { stream, peer, seat }: Connection) {
        let client = ClientConnection::new(self.clone(), peer, seat);
        let Some(tls) = &self.tls else { return self.converse(stream, client).await };
        let handshake = tokio::time::timeout(GREETING_TIMEOUT, tls.accept(stream));
        if let Some(Ok(Ok(stream))) = self.closing.run_until_cancelled(handshake).await {
            self.converse(stream, client).await;
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Arc<ClientConnection>,
    ) {
        let service = service_fn(|request| client.clone().answer(request));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service).with_upgrades());
        // A token of its own, since every poll of a shared one takes a lock that all connections would fight for.
        if self.closing.child_token().run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}
