//! Makes the call of an admission plugin's case.

use std::sync::Arc;

use berth_job::admission::{AdmissionRequest, OpSummary, Submitter};
use berth_sandbox::{Decision, Failure, Plugin};
use serde_json::{Value, json};

use super::case::Case;
use super::shapes::joined;

fn sample_op() -> OpSummary {
    OpSummary { id: "op".into(), type_name: "container/run".into(), ..OpSummary::default() }
}

/// The job of a case. What the case leaves out, of the job or of an op, is as in an operator's plainest job.
fn job_of(case: &Case) -> Value {
    let sample = json!(AdmissionRequest::new(Submitter::default(), vec![sample_op()]));
    let mut job = joined(sample, case.input.clone().into());
    for op in job.get_mut("ops").and_then(Value::as_array_mut).into_iter().flatten() {
        *op = joined(json!(sample_op()), op.take());
    }
    job
}

pub(super) async fn perform(plugin: &Arc<Plugin>, case: &Case) -> Result<Value, Failure> {
    Ok(match plugin.admit(&job_of(case)).await? {
        Decision::Allow => json!({"allowed": true}),
        Decision::Refuse(reason) => json!({"allowed": false, "reason": reason}),
    })
}
