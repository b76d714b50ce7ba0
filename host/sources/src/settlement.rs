//! How a lease has ended.

use berth_job::state::{FlowState, OpState, Outcome};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settlement {
    Accepted,
    /// The source has the result of a job that someone stopped, which says nothing of this node.
    Stopped,
    /// The source has the failure as the work's result.
    FailedForGood(String),
    /// The source may hand the work out again.
    Failed(String),
    /// The source did not want the result, which says nothing of this node.
    Declined(String),
    /// The source has the result of its own test of the node, which counts as no work.
    Reported,
    /// The work is no longer this node's, for this reason.
    Lost(&'static str),
    HandedBack,
    /// The source has not answered, so the next start asks again.
    Kept,
}

impl Settlement {
    /// The settlement of a job whose result the source has taken, whatever it was.
    pub(crate) fn of_result(flow: &FlowState, ops: &[OpState]) -> Self {
        match flow.outcome {
            Some(Outcome::Succeeded) => return Self::Accepted,
            Some(Outcome::Stopped) => return Self::Stopped,
            _ => {}
        }
        let failed = ops.iter().find(|op| op.is_failure()).map(|op| match op.errors.first() {
            Some(error) => format!("op {}: {}", op.operation_id, error.message),
            None => format!("op {} exited {}", op.operation_id, op.exit_code.unwrap_or_default()),
        });
        let outcome = flow.outcome.map_or("", Outcome::name);
        Self::FailedForGood(flow.errors.first().cloned().or(failed).unwrap_or(outcome.into()))
    }

    /// Whether no node will get the work again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Accepted | Self::Stopped | Self::FailedForGood(_))
    }
}
