//! Forwards a fixed TCP address to one port of one op.

use std::net::SocketAddr;

use tokio::sync::watch;

use crate::Listeners;
use crate::listeners::{Connection, bind, dial};
use berth_job::Diagnostic;

impl Listeners {
    /// Forwards `address` to `target`, and returns the address that it listens on. A connection is closed at once while
    /// `target` holds nothing.
    pub fn publish(
        &self,
        address: SocketAddr,
        target: watch::Receiver<Option<SocketAddr>>,
    ) -> Result<SocketAddr, Diagnostic> {
        let bound = bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (bound, listener) = bound.map_err(|cause| {
            Diagnostic::invalid(format!("cannot listen on {address}: {cause}"), "give --publish another address")
        })?;
        let forward = move |Connection { mut stream, seat, .. }| {
            // The port leads to one service, which may have all of its connections.
            seat.exempt();
            let target = *target.borrow();
            async move {
                if let Some(target) = target
                    && let Ok(mut service) = dial(target).await
                {
                    tokio::io::copy_bidirectional(&mut stream, &mut service).await.ok();
                }
                drop(seat);
            }
        };
        let listeners = self.clone();
        self.tasks.spawn(async move { listeners.accept(listener, forward).await });
        Ok(bound)
    }
}
