//! A running job's network, which is leased from the pool when it is first needed, and its firewall rules.

use std::sync::OnceLock;

use berth_engine::Network;
use berth_engine::firewall::{Guarded, RefusalRecord};
use berth_job::Diagnostic;
use berth_job::state::{ErrorEvent, OpError};
use parking_lot::Mutex;

use super::background::Pending;
use super::scope::JobScope;

struct Setup {
    /// The network's lease, which is enough to create a container.
    leased: Pending<Network>,
    /// The firewall's set-up, which must be done before a container starts.
    guarded: Pending<Option<RefusalRecord>>,
}

pub(super) struct JobNetwork {
    scope: JobScope,
    /// The network's set-up, once begun. `None` for a job whose containers have loopback alone.
    setup: Option<OnceLock<Setup>>,
    /// Where the rules record what they refuse, once a container has been guarded.
    refusals: Mutex<Option<RefusalRecord>>,
}

fn failed(cause: Diagnostic) -> OpError {
    OpError::during(ErrorEvent::Resource, "set up the job's network", cause)
}

fn begin(scope: &JobScope) -> Setup {
    let JobScope { id, node, retry, .. } = scope.clone();
    let leased = scope.background.share(async move { retry.call(|| node.networks.lease(&id)).await.map_err(failed) });
    let JobScope { id, node, retry, events, .. } = scope.clone();
    let network = leased.clone();
    let guarded = scope.background.share(async move {
        let network = network.await?;
        if node.engine.guards_each_start() {
            return Ok(None);
        }
        retry.call(|| node.networks.guard(&network, Guarded::Job(&id), &events)).await.map_err(failed)
    });
    Setup { leased, guarded }
}

impl JobNetwork {
    pub fn new(scope: JobScope, is_wanted: bool) -> Self {
        Self { scope, setup: is_wanted.then(OnceLock::new), refusals: Mutex::default() }
    }

    fn setup(&self) -> Option<&Setup> {
        Some(self.setup.as_ref()?.get_or_init(|| begin(&self.scope)))
    }

    /// Begins to set the network up, so that it is ready sooner.
    pub fn prepare(&self) {
        self.setup();
    }

    pub async fn get(&self) -> Result<Option<Network>, OpError> {
        match self.setup() {
            Some(setup) => setup.leased.clone().await.map(Some),
            None => Ok(None),
        }
    }

    /// Waits for the firewall rules that are set once for the whole job.
    pub async fn guard_job(&self) -> Result<(), OpError> {
        match self.setup() {
            Some(setup) => setup.guarded.clone().await.map(|record| self.keep(record)),
            None => Ok(()),
        }
    }

    /// Waits for all the rules that a container needs before it may start.
    pub async fn guard(&self, container: &str) -> Result<(), OpError> {
        let JobScope { node, retry, events, .. } = &self.scope;
        self.guard_job().await?;
        let Some(network) = self.get().await?.filter(|_| node.engine.guards_each_start()) else { return Ok(()) };
        let is_first = self.refusals.lock().is_none();
        let guarded = if is_first { Guarded::Container(container) } else { Guarded::LaterContainer(container) };
        let record = retry.call(|| node.networks.guard(&network, guarded, events)).await;
        record.map(|record| self.keep(record)).map_err(failed)
    }

    fn keep(&self, record: Option<RefusalRecord>) {
        if record.is_some() {
            *self.refusals.lock() = record;
        }
    }

    pub fn refusal_record(&self) -> Option<RefusalRecord> {
        self.refusals.lock().clone()
    }
}
