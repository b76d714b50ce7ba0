//! What the node must offer to an operation plugin.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use serde_json::{Map, Value};

use crate::Failure;

/// The largest file that a plugin reads or writes in a volume.
pub const MAX_VOLUME_FILE_BYTES: usize = 1 << 20;

/// The node, narrowed to one op of one job. It is asked only for what the op declared. A call may be dropped at any
/// point, and must then leave nothing that the node does not clean up.
#[async_trait]
pub trait JobHost: Send + Sync {
    async fn create_volume(&self, name: &str) -> Result<(), Failure>;
    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure>;
    fn print(&self, stream: Stream, line: &str);
    /// Waits until one of `containers` has ended, and returns its position; `None` once `timeout` has passed.
    /// The list is empty only if there is a timeout.
    async fn wait_any(&self, containers: &[Started], timeout: Option<Duration>) -> Result<Option<usize>, Failure>;
    /// `path` is relative, and has no part that is empty, `.` or `..`.
    async fn read_file(&self, volume: &str, path: &str) -> Result<Option<Vec<u8>>, Failure>;
    async fn write_file(&self, volume: &str, path: &str, content: Vec<u8>) -> Result<(), Failure>;
    fn set_result(&self, name: &str, value: Map<String, Value>);

    /// How long ago the op started, perhaps in another process.
    fn age(&self) -> Duration {
        Duration::ZERO
    }
}

/// A plugin's handle to a container. Each has its own place in the container's output.
#[async_trait]
pub trait Container: Send + Sync {
    async fn wait(&self) -> Result<i32, Failure>;
    fn stop(&self);
    async fn read_lines(&self, stream: Stream) -> Result<Vec<String>, Failure>;
}

#[derive(Clone)]
pub struct Started {
    /// What the plugin calls it.
    pub name: String,
    pub container: Arc<dyn Container>,
}
