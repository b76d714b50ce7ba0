//! Lets a daemon's job wait for an engine that is restarting. An engine that cannot be reached has failed nothing yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_engine::{Engine, EngineError};
use tokio_util::sync::CancellationToken;

use crate::NodeError;

/// An engine that is down has no way to say that it is back.
const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// Of one call. An engine that keeps answering pings and breaking the call is not restarting.
pub(crate) const MOST_OUTAGES: usize = 20;

#[derive(Clone)]
pub(crate) struct Patience {
    pub engine: Engine,
    /// `None` is no patience at all.
    pub until: Option<CancellationToken>,
    /// Whether there has been an outage.
    pub has_waited: Arc<AtomicBool>,
}

impl Patience {
    pub fn new(engine: Engine, until: Option<CancellationToken>) -> Self {
        Self { engine, until, has_waited: Arc::default() }
    }

    /// Whether `error` came of an outage, which is now over.
    pub async fn outlast(&self, error: &EngineError) -> bool {
        let Some(until) = &self.until else { return false };
        if !matches!(error, EngineError::Unreachable { .. }) && self.engine.answers().await {
            return false;
        }
        self.has_waited.store(true, Ordering::SeqCst);
        tracing::warn!("waiting for the engine: {error}");
        let back = async {
            tokio::time::sleep(LOOK_AGAIN).await;
            while !self.engine.answers().await {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
        };
        until.run_until_cancelled(back).await.is_some()
    }

    /// For a call that does no harm if it is made twice.
    pub async fn insist<T, E, F>(&self, call: impl Fn() -> F) -> Result<T, NodeError>
    where
        E: Into<NodeError>,
        F: Future<Output = Result<T, E>>,
    {
        for _ in 0..MOST_OUTAGES {
            match call().await.map_err(Into::into) {
                Err(NodeError::Engine(error)) if self.outlast(&error).await => {}
                other => return other,
            }
        }
        call().await.map_err(Into::into)
    }
}
