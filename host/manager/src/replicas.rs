//! What services ask of the manager about their replicas, beside submitting and stopping them.

use std::sync::atomic::Ordering;

use berth_job::admission::Door;
use berth_runner::{Admission, Job};
use tokio::sync::watch;

use crate::{JobManager, PassedSecrets, Preemption, PreemptionPolicy, Result, rules, scheduler, submit};

impl JobManager {
    /// Fails unless `count` jobs like this one could be submitted, and run together once all others have ended.
    pub async fn check_replicas(
        &self,
        job: &Job,
        owner: Option<&str>,
        secrets: &PassedSecrets,
        count: usize,
    ) -> Result<()> {
        let node = self.node();
        let needs = submit::vet(&node, job, owner, secrets, self.roster.recovery).await?;
        let limits = owner.map(|owner| node.store.limits_of(owner)).transpose()?.unwrap_or_default();
        scheduler::check_copies(&node, &needs, limits, count).await?;
        Admission::of(&node.plugins, rules::submitter(&node, owner, Door::Service, None), job, None).ask().await
    }

    /// Chooses the jobs that should stop, or leave the line, so that waiting ones can start.
    pub async fn plan_preemption(&self, policy: &impl PreemptionPolicy) -> Result<Preemption> {
        scheduler::plan_preemption(&self.roster, policy).await
    }

    /// Moves a job that waits to another place in the line.
    pub fn set_priority(&self, job: &str, priority: i32) -> Result<()> {
        self.node().store.set_priority(job, priority)?;
        self.roster.notify();
        Ok(())
    }

    /// A count that goes up each time that a job which is no replica starts at the head of the line.
    pub fn queue_turns(&self) -> u64 {
        self.roster.queue_turns.load(Ordering::Relaxed)
    }

    /// A receiver that changes when a job is added, starts or is over, and when a drain begins or is cancelled.
    pub fn line_changes(&self) -> watch::Receiver<()> {
        self.roster.changed.subscribe()
    }
}
