//! Tells a job that goes on from one whose process has died, before any sweep has recorded that.

use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;

use crate::{JobRecord, Recovery, Result, Store};

/// Ends the state of a job whose process died.
pub fn abandon(flow: &mut FlowState, ops: &mut [OpState]) {
    if flow.outcome.is_none() {
        flow.errors.push("the process that ran this job died before the job ended".into());
        flow.end_early(ops, EarlyEnd::Quit, now_ms());
    }
}

impl Store {
    /// Whether more may happen in a job. A daemon's job goes on while the daemon is down.
    pub fn is_active(&self, job: &str) -> Result<bool> {
        Ok(self.job(job)?.is_some_and(|record| record.awaits_daemon()) || self.home.is_job_alive(job))
    }

    pub(crate) fn has_lost_its_process(&self, job: &JobRecord) -> bool {
        job.flow.outcome.is_none() && job.recovery == Recovery::Abandon && !self.home.is_job_alive(&job.flow.id)
    }

    /// A job's state as users should see it, in which a job whose process has died has failed.
    pub fn effective_state(&self, record: JobRecord) -> Result<(FlowState, Vec<OpState>)> {
        let is_dead = self.has_lost_its_process(&record);
        let mut flow = record.flow;
        if is_dead {
            // The job may have ended in good order just now.
            flow = self.job(&flow.id)?.map_or(flow, |record| record.flow);
        }
        let mut ops = self.ops(&flow.id)?;
        if is_dead {
            abandon(&mut flow, &mut ops);
        }
        Ok((flow, ops))
    }

    /// The flow of [`Self::effective_state`], for a list, in which most jobs' ops need not be read.
    pub fn effective_flow(&self, record: JobRecord) -> Result<FlowState> {
        if record.flow.outcome.is_some() || record.recovery == Recovery::Resume {
            return Ok(record.flow);
        }
        Ok(self.effective_state(record)?.0)
    }
}
