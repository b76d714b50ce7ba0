//! Work on the engine that goes on whether or not an op still waits for it.
//!
//! Invariant: the job's clean-up waits for all of it, so nothing is created afterwards.

use berth_job::state::{ErrorEvent, OpError};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio_util::task::TaskTracker;

/// The outcome of background work, which any number of ops may await.
pub(super) type Pending<T> = Shared<BoxFuture<'static, Result<T, OpError>>>;

#[derive(Clone, Default)]
pub(super) struct Background(TaskTracker);

impl Background {
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.0.spawn(work);
    }

    pub fn share<T>(&self, work: impl Future<Output = Result<T, OpError>> + Send + 'static) -> Pending<T>
    where
        T: Clone + Send + 'static,
    {
        let lost = |cause: tokio::task::JoinError| Err(OpError::new(ErrorEvent::Resource, cause.to_string()));
        self.0.spawn(work).map(move |joined| joined.unwrap_or_else(lost)).boxed().shared()
    }

    pub async fn finish(&self) {
        self.0.close();
        self.0.wait().await;
    }
}
