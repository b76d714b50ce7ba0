//! Serves one connection, in HTTP/1.1 or HTTP/2.

use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};

use super::client::ClientConnection;
use super::shared::Ingress;
use crate::listeners::Connection;

/// The time limit for a TLS handshake and for a request's head. It also ends an idle connection. Nothing after the head
/// is timed.
const GREETING_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: u32 = 256 << 10;
/// The most requests that one HTTP/2 connection has under way. A client keeps more until there is room.
const MAX_STREAMS: u32 = 256;
/// How much of a request's body an HTTP/2 client may send ahead, and how much of all its requests'. The second is
/// larger, so that a few held requests do not keep the others' bodies from arriving.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;

impl Ingress {
    pub async fn greet(self: Arc<Self>, Connection { stream, peer, seat }: Connection) {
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
        let mut server = auto::Builder::new(TokioExecutor::new());
        server
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(GREETING_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES as usize);
        server.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES);
        server
            .http2()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let service = service_fn({
            let client = client.clone();
            move |request| client.clone().answer(request)
        });
        let mut connection = std::pin::pin!(server.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // A token of its own, since every poll of a shared one takes a lock that all connections would fight for.
        let closing = self.closing.child_token();
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = closing.cancelled() => {}
            () = until_idle(&client) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! { _ = connection => {}, () = until_idle(&client) => {} }
    }
}

/// Waits until a connection has had no request for a while. HTTP/2 has no such limit of its own.
async fn until_idle(client: &ClientConnection) {
    loop {
        tokio::time::sleep(GREETING_TIMEOUT).await;
        if client.has_been_idle() {
            return;
        }
    }
}
