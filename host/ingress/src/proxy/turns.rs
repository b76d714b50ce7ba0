//! Shares the ingress's port among a node's processes: whichever has it serves all their jobs.
//!
//! Only the daemon can serve its services, so any other process gives the port up while there is a daemon.

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_job::Diagnostic;
use berth_runner::Node;
use tokio::net::TcpListener;

use crate::listeners::bind;

/// How often a process that is no daemon looks for one.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Turns {
    address: SocketAddr,
    /// Is locked by the process that has the port.
    port_lock: File,
    /// Is locked by the daemon for as long as it lives.
    daemon_lock: File,
    is_daemon: bool,
}

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener, Diagnostic> {
    bind(address).map_err(|cause| {
        let help = "set `ingress.listen` in berth.toml to a free address, or port 0 for any; jobs share a port only if all of `[ingress]` is the same";
        Diagnostic::invalid(format!("the ingress cannot listen on {address}: {cause}"), help)
    })
}

/// Waits for a lock, on a thread of its own, since that may take for ever.
async fn lock(file: &File) -> Option<()> {
    let file = file.try_clone().ok()?;
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(file.lock())).ok()?;
    receiver.await.ok()?.ok()
}

impl Turns {
    pub fn open(node: &Node, is_daemon: bool) -> Result<Self, Diagnostic> {
        let key = &node.routes.ingress;
        Ok(Self {
            address: node.config.ingress.listen,
            port_lock: node.home.open_ingress_lock(key)?,
            daemon_lock: node.home.open_ingress_lock(&format!("{key}-daemon"))?,
            is_daemon,
        })
    }

    fn must_give_way(&self) -> bool {
        if self.is_daemon {
            return false;
        }
        let is_locked = matches!(self.daemon_lock.try_lock_shared(), Err(TryLockError::WouldBlock));
        self.daemon_lock.unlock().ok();
        is_locked
    }

    /// Binds the port if no other process has it.
    pub fn try_take(&self) -> Result<Option<TcpListener>, Diagnostic> {
        (!self.must_give_way() && self.port_lock.try_lock().is_ok()).then(|| listen(self.address)).transpose()
    }

    /// Calls `serve` for each turn that this process gets, of which `first` may be one. It ends with an error if the
    /// port cannot be bound when its turn has come.
    pub async fn serve<F: Future<Output = ()>>(
        self,
        mut first: Option<TcpListener>,
        serve: impl Fn(TcpListener) -> F,
    ) -> Option<Diagnostic> {
        if self.is_daemon {
            lock(&self.daemon_lock).await?;
        }
        loop {
            let listener = match first.take() {
                Some(listener) => listener,
                None => match self.take_over().await? {
                    Ok(listener) => listener,
                    Err(error) => return Some(error),
                },
            };
            if self.is_daemon {
                serve(listener).await;
                return None;
            }
            tokio::select! { () = serve(listener) => return None, () = self.until_giving_way_is(true) => {} }
            self.port_lock.unlock().ok()?;
        }
    }

    async fn until_giving_way_is(&self, wanted: bool) {
        while self.must_give_way() != wanted {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits for the port, and binds it with retries, since a process that is killed may release its lock first.
    async fn take_over(&self) -> Option<Result<TcpListener, Diagnostic>> {
        self.until_giving_way_is(false).await;
        lock(&self.port_lock).await?;
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(100);
        Some((|| async { listen(self.address) }).retry(pauses).await)
    }
}
