//! The ports that a process listens on, and their connections.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::shares::{Seat, Shares};
use crate::threads::Threads;

/// The most connections on each port. More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
pub(crate) const BACKLOG: u32 = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after a failed accept. Trying again at once would not cure a cause such as being out of files.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Listeners {
    pub(crate) closing: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// The threads that serve connections. The first connection starts them.
    threads: Arc<OnceLock<Threads>>,
    /// If set, the most connections on a port, which are then served on the caller's runtime.
    own_limit: Option<usize>,
}

/// A connection that has just been accepted.
pub struct Connection {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub seat: Arc<Seat>,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. None has a time limit, so a peer that vanished must be found out.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true).map(|()| stream)
}

impl Listeners {
    /// Makes listeners that serve on the caller's runtime, for connections that do the node's own work and may block a
    /// thread.
    pub fn on_this_runtime(max_connections: usize) -> Self {
        Self { own_limit: Some(max_connections), ..Self::default() }
    }

    /// Makes listeners that share these ones' threads, and can be closed by themselves.
    pub(crate) fn child(&self) -> Self {
        Self { closing: self.closing.child_token(), ..self.clone() }
    }

    /// Serves connections until the listeners are closed. The future of one that is evicted is dropped.
    pub async fn accept<F>(&self, listener: TcpListener, serve: impl Fn(Connection) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let shares = Shares::new(self.own_limit.unwrap_or(MAX_CONNECTIONS));
        let accepting = async {
            loop {
                match listener.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                    Ok((stream, peer)) => {
                        let seat = shares.seat(peer.ip()).await;
                        stream.set_nodelay(true).ok();
                        let serve = serve.clone();
                        let serving = async move {
                            if let Ok(stream) = TcpStream::from_std(stream) {
                                let evicted = seat.evicted.clone();
                                evicted.run_until_cancelled(serve(Connection { stream, peer, seat })).await;
                            }
                        };
                        match self.own_limit {
                            Some(_) => self.tasks.spawn(serving),
                            None => self.tasks.spawn_on(serving, &self.threads.get_or_init(Threads::start).next()),
                        };
                    }
                    Err(cause) => {
                        tracing::warn!("cannot accept a connection: {cause}");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                }
            }
        };
        self.closing.run_until_cancelled(accepting).await;
    }

    /// Takes no more connections, and gives replies that are on their way a moment to arrive.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        tokio::time::timeout(DRAIN_TIMEOUT, self.tasks.wait()).await.ok();
    }
}
