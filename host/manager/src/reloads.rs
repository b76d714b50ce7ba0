//! Carries a request to read the configuration again from the API to the command that knows how.

use berth_job::{Code, Diagnostic};
use tokio::sync::{mpsc, oneshot};

use crate::{JobManager, Result};

/// Takes the outcome of one reload.
pub type ReloadRequest = oneshot::Sender<Result<()>>;

impl JobManager {
    /// The requests that [`Self::request_reload`] makes. Only the first caller gets any.
    pub fn reload_requests(&self) -> mpsc::Receiver<ReloadRequest> {
        let (sender, receiver) = mpsc::channel(1);
        self.reloader.set(sender).ok();
        receiver
    }

    /// Has the daemon read `berth.toml` and its plugins again, and waits until it has.
    pub async fn request_reload(&self) -> Result<()> {
        let (request, outcome) = oneshot::channel();
        if let Some(reloader) = self.reloader.get()
            && reloader.send(request).await.is_ok()
            && let Ok(outcome) = outcome.await
        {
            return outcome;
        }
        Err(Diagnostic::new(Code::Conflict, "this daemon reads its configuration only when it starts")
            .with_help("start it again"))
    }
}
