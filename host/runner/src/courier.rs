//! The way in which a job's source takes its outputs, as the last step of the job's delivery.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::{JobSnapshot, Result};

/// Sends a job's outputs to the source that gave the job. The source has the connection and the keys for that.
pub trait Courier: Send + Sync {
    /// Makes one try. `state` is how the job ends if that succeeds. An error with `Code::Unreachable` is tried again.
    fn deliver(&self, state: JobSnapshot) -> BoxFuture<'_, Result<()>>;
}

/// Holds a job's courier. It is empty at first, since a daemon resumes a job before its source has adopted it.
#[derive(Clone, Default)]
pub struct CourierSlot(watch::Sender<Option<Arc<dyn Courier>>>);

impl CourierSlot {
    pub fn fill(&self, courier: Arc<dyn Courier>) {
        self.0.send_replace(Some(courier));
    }

    pub(crate) async fn filled(&self) -> Option<Arc<dyn Courier>> {
        self.0.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }
}
