//! Calls to operation plugins.

use std::sync::Arc;
use std::time::Instant;

use wasmtime::component::Resource;

use crate::bindings::exports::berth::plugin::operation::GuestIndices;
use crate::context::Access;
use crate::job_host::JobHost;
use crate::scope::{OpInput, OpScope};
use crate::{Failure, Needs, Plugin};

/// `run` may use one part in this many of its op's time, beyond its limit, so that it can watch containers for days.
const CPU_SHARE: u32 = 100;

impl Plugin {
    pub async fn check_op(self: &Arc<Self>, input: Arc<OpInput>) -> Result<Needs, Failure> {
        let linked = self.linked().await?;
        let mut store = self.store(Access::Settings);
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
        let job = self.services.job(job);
        let linked = self.linked().await?;
        let mut store = self.store(Access::Grants);
        store.data_mut().memo_scope = input.job_id.clone().unwrap_or_default();
        let age = job.age();
        let began = Instant::now();
        let earned = || age.saturating_add(began.elapsed()) / CPU_SHARE;
        store.data_mut().op = Some(OpScope { input, needs: needs.clone(), job: Some(job) });
        let ran = self.bounded_with_extra_cpu(false, earned, async {
            let instance = linked.instantiate_async(&mut store).await?;
            let guest = GuestIndices::new(linked)?.load(&mut store, &instance)?;
            guest.call_run(&mut store, Resource::new_borrow(0), Resource::new_borrow(0)).await
        });
        let ran = ran.await;
        store.data().conclude(ran)
    }
}
