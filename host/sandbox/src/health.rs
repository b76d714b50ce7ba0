//! Calls to health plugins.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_job::Problem;
use berth_job::units::Span;
use wasmtime::Store;
use wasmtime::component::Resource;

use crate::bindings::exports::berth::plugin::health::GuestIndices;
use crate::call::{Access, Call};
use crate::imports::port::Line;
use crate::{Failure, FailureKind, Plugin, PortRequest, PortResponse, SpecInput};

/// The port under test.
#[derive(Debug, Clone)]
pub struct Target {
    pub address: SocketAddr,
    /// The engine accepts connections at this address, whether or not the service does.
    pub is_proxied: bool,
    /// `name:number`, as the job's containers write it.
    pub authority: String,
    pub connect_timeout: Duration,
}

/// A probe's way to the port under test. Connections are known by their numbers.
#[async_trait]
pub trait Port: Send {
    fn authority(&self) -> String;
    async fn connect(&mut self) -> Result<usize, Failure>;
    async fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<(), Failure>;
    async fn read(&mut self, connection: usize, wait: Duration) -> Result<Option<Vec<u8>>, Failure>;
    async fn send(&mut self, request: PortRequest) -> Result<PortResponse, Failure>;

    /// Makes sure, after a probe has passed, that the service took its connection, and not only the engine's proxy.
    async fn confirm(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    fn reached_service(&self) -> bool {
        true
    }
}

impl Target {
    pub fn port(&self) -> Box<dyn Port> {
        Box::new(Line::new(self.clone()))
    }
}

#[derive(Default)]
pub struct CheckFindings {
    pub problems: Vec<Problem>,
    pub status_path: Option<String>,
}

pub struct Probed {
    pub outcome: Result<(), Failure>,
    /// Whether the service itself took a connection, and so may have had work to do.
    pub reached_service: bool,
}

/// What the handles `spec`, `findings` and `port` stand for.
pub(crate) struct ProbeScope {
    pub input: Arc<SpecInput>,
    pub findings: CheckFindings,
    pub line: Option<Box<dyn Port>>,
    pub dials: usize,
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
        let mut store = Call::store(&self.plugin, Access::Settings);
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
