//! Calls to health plugins.

use std::sync::Arc;

use berth_job::units::Span;
use wasmtime::Store;
use wasmtime::component::Resource;

use crate::bindings::exports::berth::plugin::health::GuestIndices;
use crate::call::Call;
use crate::context::Access;
use crate::scope::{CheckFindings, ProbeScope};
use crate::{Failure, FailureKind, Plugin, Port, SpecInput};

pub struct Probed {
    pub outcome: Result<(), Failure>,
    /// Whether the service itself took a connection, and so may have had work to do.
    pub reached_service: bool,
}

#[derive(Clone)]
pub struct Probe {
    plugin: Arc<Plugin>,
    input: Arc<SpecInput>,
}

impl Probe {
    pub fn new(plugin: &Arc<Plugin>, input: SpecInput) -> Self {
        Self { plugin: plugin.clone(), input: Arc::new(input) }
    }

    /// Makes the store for one call. It never has grants, so that the port is all that a probe can reach.
    fn store(&self, line: Option<Box<dyn Port>>) -> Store<Call> {
        let mut store = self.plugin.store(Access::Settings);
        store.data_mut().probe =
            Some(ProbeScope { input: self.input.clone(), findings: Default::default(), line, dials: 0 });
        store
    }

    pub async fn check(&self) -> Result<CheckFindings, Failure> {
        let linked = self.plugin.linked().await?;
        let mut store = self.store(None);
        let checked = self.plugin.bounded(true, async {
            let instance = linked.instantiate_async(&mut store).await?;
            let guest = GuestIndices::new(linked)?.load(&mut store, &instance)?;
            guest.call_check(&mut store, Resource::new_borrow(0), Resource::new_borrow(0)).await
        });
        let checked = checked.await;
        store.data().conclude(checked).map_err(|failure| self.named(failure))?;
        Ok(store.into_data().probe.map(|probe| probe.findings).unwrap_or_default())
    }

    pub async fn probe(&self, port: Box<dyn Port>, limit: Span) -> Probed {
        let mut store = self.store(Some(port));
        let too_slow = |_| Err(Failure::new(FailureKind::Unavailable, format!("the check had no answer in {limit}")));
        let looked = tokio::time::timeout(limit.0, self.look(&mut store)).await;
        // A proxy with nothing behind it would have hung up by now.
        let was_kept_waiting = looked.is_err();
        let outcome = looked.unwrap_or_else(too_slow);
        let line = store.into_data().probe.and_then(|probe| probe.line);
        Probed {
            outcome: outcome.map_err(|failure| if failure.is_lasting() { self.named(failure) } else { failure }),
            reached_service: was_kept_waiting || line.is_some_and(|line| line.reached_service()),
        }
    }

    async fn look(&self, store: &mut Store<Call>) -> Result<(), Failure> {
        let linked = self.plugin.linked().await?;
        let probed = self.plugin.bounded(false, async {
            let instance = linked.instantiate_async(&mut *store).await?;
            let guest = GuestIndices::new(linked)?.load(&mut *store, &instance)?;
            guest.call_probe(&mut *store, Resource::new_borrow(0), Resource::new_borrow(0)).await
        });
        let probed = probed.await;
        store.data().conclude(probed)?;
        match store.data_mut().line() {
            Ok(line) => line.confirm().await,
            Err(cause) => Err(Failure::new(FailureKind::Fault, cause.to_string())),
        }
    }

    fn named(&self, failure: Failure) -> Failure {
        Failure { message: self.plugin.attribute(failure.message), ..failure }
    }
}
