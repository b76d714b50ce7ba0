//! Limits a process's connections to origins. While a job's download has any, all other downloads have one between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How often a request that waits for a connection looks again at which downloads are urgent.
const URGENCY_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Connections {
    limit: usize,
    /// For the downloads that jobs wait for.
    urgent: Arc<Semaphore>,
    /// For all others. They may be held up by `cache.max-rate`, and must not keep a job's connections meanwhile.
    spare: Arc<Semaphore>,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, urgent: Arc::new(Semaphore::new(limit)), spare: Arc::new(Semaphore::new(limit)) }
    }

    fn has_urgent(&self) -> bool {
        self.urgent.available_permits() < self.limit
    }

    /// Waits until another connection may be opened. While a job's download has a connection, any other download takes
    /// all the spare permits at once, so that only one such connection is open.
    pub async fn acquire(&self, is_urgent: impl Fn() -> bool) -> Option<OwnedSemaphorePermit> {
        let demand = || match is_urgent() {
            true => (&self.urgent, 1),
            false if self.has_urgent() => (&self.spare, u32::try_from(self.limit).unwrap_or(1)),
            false => (&self.spare, 1),
        };
        loop {
            let (semaphore, permits) = demand();
            let changed = async {
                while demand().1 == permits && Arc::ptr_eq(demand().0, semaphore) {
                    tokio::time::sleep(URGENCY_INTERVAL).await;
                }
            };
            tokio::select! {
                biased;
                permit = semaphore.clone().acquire_many_owned(permits) => return permit.ok(),
                () = changed => {}
            }
        }
    }

    /// Gives back all but one of a connection's permits, once no job's download has a connection.
    /// Call it while a reply is read, since one reply may be the whole of a large file.
    pub fn release_surplus(&self, permit: &mut OwnedSemaphorePermit) {
        if permit.num_permits() > 1 && !self.has_urgent() {
            drop(permit.split(permit.num_permits() - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn other_downloads_share_one_connection_only_while_a_job_has_any() {
        let connections = Connections::new(3);
        let try_spare = || connections.acquire(|| false).now_or_never().flatten();
        let urgent = connections.acquire(|| true).await;
        let mut first = try_spare().unwrap();
        connections.release_surplus(&mut first);
        assert!(try_spare().is_none());

        drop(urgent);
        connections.release_surplus(&mut first);
        let others = [try_spare(), try_spare(), try_spare()];
        assert_eq!(others.each_ref().map(Option::is_some), [true, true, false]);
    }
}
