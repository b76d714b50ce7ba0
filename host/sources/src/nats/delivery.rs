//! One attempt at a fleet's job, as the queue hands it to this node.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_fleet::{FleetRecord, FleetTerms, SealedSecrets};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::source::Ticket;

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub(super) id: String,
    /// The job's id on this node.
    /// A later attempt has its own, since an earlier one's containers may be on the same engine.
    pub(super) job: String,
    /// The job's place in the queue.
    pub(super) place: u64,
    pub(super) attempt: u32,
    pub(super) order: FleetTerms,
    /// Where its acknowledgements go.
    pub(super) reply: String,
    pub(super) lease: Duration,
    pub(super) wants_gpus: bool,
    #[serde(skip)]
    pub(super) definition: Value,
    #[serde(skip)]
    pub(super) secrets: SealedSecrets,
    /// How much of each op's log the server has.
    #[serde(skip)]
    pub(super) sent: Mutex<BTreeMap<u32, u64>>,
    /// The job's record, as it was last written.
    #[serde(skip)]
    pub(super) record: Mutex<Option<FleetRecord>>,
}

impl Ticket for Delivery {
    fn job(&self) -> &str {
        &self.job
    }

    fn label(&self) -> String {
        self.id.clone()
    }

    fn attempt(&self) -> Option<u32> {
        Some(self.attempt)
    }

    fn renewal(&self) -> Duration {
        (self.lease / 4).clamp(Duration::from_millis(250), Duration::from_secs(5))
    }

    fn gpus(&self) -> u64 {
        self.wants_gpus.into()
    }
}
