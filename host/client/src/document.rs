//! A job's whole flow state, as `--json` prints it.

use berth_fleet::FleetRecord;
use berth_job::JobFacts;
use berth_job::money::Payment;
use berth_job::state::{FlowState, OpState};
use berth_store::{FlowReport, Home};
use serde::Serialize;
use serde_json::Value;

use crate::replies::Placement;

/// A job's whole flow state, with its logs, which is read only as it is serialized.
pub enum JobDocument {
    InFolder { home: Home, flow: FlowState, facts: Box<JobFacts>, ops: Vec<OpState>, payment: Option<Box<Payment>> },
    InFleet(Box<berth_fleet::Mirror>),
    Received(Value),
}

impl Serialize for JobDocument {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Placed<'a> {
            #[serde(flatten)]
            report: FlowReport<'a>,
            #[serde(flatten)]
            placement: Placement,
        }
        let report = |home, flow, ops| FlowReport::new(home, flow, ops).map_err(serde::ser::Error::custom);
        match self {
            Self::InFolder { home, flow, facts, ops, payment } => report(home, flow, ops)?
                .with_facts(Some(*facts.clone()))
                .with_payment(payment.as_deref().cloned())
                .serialize(serializer),
            Self::InFleet(mirror) => {
                let record = &mirror.record;
                let report = report(&mirror.home, &record.flow, &record.ops)?.with_facts(Some(record.facts()));
                Placed { report, placement: placement(record) }.serialize(serializer)
            }
            Self::Received(value) => value.serialize(serializer),
        }
    }
}

pub(crate) fn placement(record: &FleetRecord) -> Placement {
    Placement {
        pool: record.pool.clone(),
        node: record.node.clone(),
        node_name: record.node_name.clone(),
        attempt: record.attempt,
        id_on_node: berth_fleet::id_on_node(&record.flow.id, record.attempt),
    }
}
