//! Forwards a fixed TCP address to one port of one op.

use std::net::SocketAddr;

use tokio::sync::watch;

use crate::doors::{Visitor, bind, dial};
use crate::{Doors, OpenError};

impl Doors {
    /// Gives the address that it listens on. A connection is closed at once while `target` holds nothing.
    pub fn publish(
        &self,
        address: SocketAddr,
        target: watch::Receiver<Option<SocketAddr>>,
    ) -> Result<SocketAddr, OpenError> {
        let bound = bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (bound, listener) = bound.map_err(|cause| {
            OpenError::new(format!("cannot listen on {address}: {cause}"), "give --publish another address")
        })?;
        let forward = move |Visitor { mut stream, place, .. }| {
            let target = *target.borrow();
            async move {
                if let Some(target) = target
                    && let Ok(mut service) = dial(target).await
                {
                    tokio::io::copy_bidirectional(&mut stream, &mut service).await.ok();
                }
                drop(place);
            }
        };
        let doors = self.clone();
        self.tasks.spawn(async move { doors.accept(listener, forward).await });
        Ok(bound)
    }
}
