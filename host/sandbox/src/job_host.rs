//! What the node must offer to an operation plugin.

use std::sync::Arc;

use async_trait::async_trait;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use futures_util::future::select_all;

use crate::Failure;

/// The node, narrowed to one op of one job. It is asked only for what the op declared. A call may be dropped at any
/// point, and must then leave nothing that the node does not clean up.
#[async_trait]
pub trait JobHost: Send + Sync {
    async fn create_volume(&self, name: &str) -> Result<(), Failure>;
    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure>;
    fn print(&self, stream: Stream, line: &str);

    /// Waits until one of `containers` has ended, and returns its position. The list is never empty.
    async fn wait_any(&self, containers: &[Started]) -> Result<usize, Failure> {
        let (ended, position, _) = select_all(containers.iter().map(|started| started.container.wait())).await;
        ended.map(|_| position)
    }
}

#[async_trait]
pub trait Container: Send + Sync {
    async fn wait(&self) -> Result<i32, Failure>;
    fn stop(&self);
}

#[derive(Clone)]
pub struct Started {
    /// What the plugin calls it.
    pub name: String,
    pub container: Arc<dyn Container>,
}
