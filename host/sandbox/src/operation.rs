//! Calls to operation plugins, and what the node must offer them.

use std::sync::Arc;

use async_trait::async_trait;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use futures_util::future::select_all;
use wasmtime::component::Resource;

use crate::bindings::exports::berth::plugin::operation::GuestIndices;
use crate::call::{Access, Call};
use crate::{Failure, Needs, Plugin};

/// One op, as its plugin sees it.
pub struct OpInput {
    pub type_name: String,
    pub id: String,
    /// The op's `args`, as JSON.
    pub args: String,
    /// The job's `global`, as JSON.
    pub global: String,
    pub job_id: Option<String>,
    pub unresolved: Vec<String>,
}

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

/// What the handles `op`, `needs` and `job` stand for. A call has at most one of each, so they carry no number.
pub(crate) struct OpScope {
    pub input: Arc<OpInput>,
    pub needs: Needs,
    pub job: Option<Arc<dyn JobHost>>,
}

impl Plugin {
    pub async fn check_op(self: &Arc<Self>, input: Arc<OpInput>) -> Result<Needs, Failure> {
        let linked = self.linked().await?;
        let mut store = Call::store(self, Access::Settings);
        store.data_mut().op = Some(OpScope { input, needs: Needs::default(), job: None });
        let checked = self.bounded(true, async {
            let instance = linked.instantiate_async(&mut store).await?;
            let guest = GuestIndices::new(linked)?.load(&mut store, &instance)?;
            guest.call_check(&mut store, Resource::new_borrow(0), Resource::new_borrow(0)).await
        });
        let checked = checked.await;
        store.data().conclude(checked)?;
        Ok(store.into_data().op.map(|op| op.needs).unwrap_or_default())
    }

    /// Runs an op, and returns its exit code. It has no time limit of its own: drop it to end it.
    pub async fn run_op(
        self: &Arc<Self>,
        input: Arc<OpInput>,
        needs: &Needs,
        job: Arc<dyn JobHost>,
    ) -> Result<i32, Failure> {
        self.patiently(|| self.run_op_once(input.clone(), needs, job.clone())).await
    }

    /// Runs an op as [`Self::run_op`] does, but does not repeat the call if the plugin asks for that.
    pub async fn run_op_once(
        self: &Arc<Self>,
        input: Arc<OpInput>,
        needs: &Needs,
        job: Arc<dyn JobHost>,
    ) -> Result<i32, Failure> {
        self.call_run(Access::Grants, input, needs, self.services.job(job)).await
    }

    /// Calls `run` once with no grants, so that all it can do is ask `job`.
    pub async fn rehearse_op(self: &Arc<Self>, input: Arc<OpInput>, needs: &Needs, job: Arc<dyn JobHost>) {
        self.call_run(Access::Settings, input, needs, job).await.ok();
    }

    async fn call_run(
        self: &Arc<Self>,
        access: Access,
        input: Arc<OpInput>,
        needs: &Needs,
        job: Arc<dyn JobHost>,
    ) -> Result<i32, Failure> {
        let linked = self.linked().await?;
        let mut store = Call::store(self, access);
        store.data_mut().memo_scope = input.job_id.clone().unwrap_or_default();
        store.data_mut().op = Some(OpScope { input, needs: needs.clone(), job: Some(job) });
        let ran = self.bounded(false, async {
            let instance = linked.instantiate_async(&mut store).await?;
            let guest = GuestIndices::new(linked)?.load(&mut store, &instance)?;
            guest.call_run(&mut store, Resource::new_borrow(0), Resource::new_borrow(0)).await
        });
        let ran = ran.await;
        store.data().conclude(ran)
    }
}
