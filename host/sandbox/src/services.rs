//! All that a plugin can learn of the world beyond its input. A node gives it the real thing, and a test a script.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_net::{BodyStream, NetError, Policy, Request, Response};

use crate::JobHost;

#[async_trait]
pub trait HostServices: Send + Sync {
    /// Sends a request for one hop, if `policy` admits it.
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError>;

    /// Sends a request for one hop with `body` streamed in place of its own, if `policy` admits it.
    async fn upload(&self, _policy: &Policy, _request: Request, _body: BodyStream) -> Result<Response, NetError> {
        Err(NetError::Invalid("this host sends no files".into()))
    }

    /// Reads a secret. It is asked only for one that is granted. The error is for the operator to read.
    fn secret(&self, name: &str) -> Result<Option<String>, String>;

    /// The time since the Unix epoch.
    fn now(&self) -> Duration {
        berth_job::units::since_epoch()
    }

    /// The seed for random numbers, if any. With one, every call draws the same numbers.
    fn seed(&self) -> Option<u64> {
        None
    }

    /// Sees each line of the plugin's log.
    fn log(&self, _line: &str) {}

    /// What an operation's `run` acts on in place of `job`.
    fn job(&self, job: Arc<dyn JobHost>) -> Arc<dyn JobHost> {
        job
    }
}
