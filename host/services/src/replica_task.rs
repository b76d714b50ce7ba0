//! The task of one replica: it submits the job, tells the ingress where it listens while it is healthy, and stops it.
//!
//! Invariant: the ingress loses a replica's address before the job gives up its network, which another job may get.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_ingress::dial;
use berth_ingress::services::Pool;
use berth_job::admission::Door;
use berth_job::state::EarlyEnd;
use berth_job::units::Span;
use berth_job::{Code, Diagnostic, JobTerms, labels};
use berth_manager::{ActiveJob, JobManager, JobRequest};
use berth_runner::ReplicaSpec;
use berth_store::ReplicaOf;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::plan::Phase;
use crate::replica::Observed;
use crate::template::job_of;
use crate::wish::Revision;

/// A replica is replaced once it has been unhealthy for this many intervals between continuous checks.
const UNHEALTHY_INTERVALS: u32 = 3;
/// How often a replica that has refused a connection is tried again.
const REDIAL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ReplicaTask {
    pub jobs: Arc<JobManager>,
    pub service: String,
    pub owner: Option<String>,
    pub revision: Revision,
    pub job: String,
    pub priority: i32,
    pub pool: Arc<Pool>,
    /// Is told when the replica has refused a connection.
    pub refused: Arc<Notify>,
    pub observed: Arc<Mutex<Observed>>,
    pub stop: CancellationToken,
    /// Wakes the supervisor.
    pub attention: Arc<Notify>,
}

/// The times that decide whether a replica has failed.
#[derive(Default)]
struct Clocks {
    admitted: Option<Instant>,
    container_started: Option<Instant>,
    was_ready: bool,
    unhealthy_since: Option<Instant>,
}

impl ReplicaTask {
    /// Sees the replica through. `adopted` is its job, if an earlier daemon had submitted that.
    pub async fn run(self, adopted: Option<Arc<ActiveJob>>) {
        let submitted = match adopted {
            Some(job) => Ok(job),
            None => self.submit().await,
        };
        match submitted {
            Ok(job) => {
                let failure = self.stop.run_until_cancelled(self.watch(&job)).await;
                self.pool.set_address(&self.job, None);
                self.note(|observed| observed.failure = failure);
                self.stop_job(&job).await;
            }
            Err(error) => self.note(|observed| observed.failure = Some(error.to_string())),
        }
        self.note(|observed| observed.is_gone = true);
    }

    fn note(&self, change: impl FnOnce(&mut Observed)) {
        change(&mut self.observed.lock());
        self.attention.notify_one();
    }

    async fn submit(&self) -> Result<Arc<ActiveJob>> {
        let Revision { number, source, port, artifacts, .. } = self.revision.clone();
        let (job, secrets) = job_of(&self.jobs.node(), &self.service, number).await?;
        let terms = JobTerms {
            source,
            owner: self.owner.clone(),
            priority: self.priority,
            name: Some(self.service.clone()),
            labels: labels::of_replica(&self.service),
            ..JobTerms::default()
        };
        let replica =
            Some((ReplicaOf { service: self.service.clone(), revision: number }, ReplicaSpec { port, artifacts }));
        let request = JobRequest { secrets, replica, ..JobRequest::new(self.job.parse()?, Door::Service, terms, job) };
        self.jobs.submit(request).await?.ok_or_else(|| Diagnostic::new(Code::Internal, "the job has no driver"))
    }

    async fn stop_job(&self, job: &ActiveJob) {
        let stopping = async {
            // A stop of a job that is ending by itself would cut the delivery of its outputs short.
            while !job.has_ended_its_ops()
                && let Err(cause) = self.jobs.stop(&self.job, EarlyEnd::Stopped, false).await
            {
                tracing::warn!(service = self.service, job = self.job, "cannot stop a replica: {cause}");
                sleep(STOP_RETRY_INTERVAL).await;
            }
        };
        tokio::join!(stopping, job.released());
    }

    /// Follows the job until it has failed, and gives the reason.
    async fn watch(&self, job: &ActiveJob) -> String {
        let mut reports = job.replica_report();
        let mut clocks = Clocks::default();
        let mut has_artifacts = false;
        // The address that has refused a connection, until it takes one again.
        let mut refusing = None::<SocketAddr>;
        loop {
            let report = reports.borrow_and_update().clone();
            if let Some(how) = report.ended_ops.get(&self.revision.port.op) {
                return job.control.error().unwrap_or_else(|| report.first_failure.unwrap_or(how.clone()));
            }
            let checked = report.health();
            refusing = refusing.filter(|address| Ok(address) == checked.as_ref());
            let health = refusing.map_or(checked.clone(), |_| Err("it takes no connection".into()));
            self.pool.set_address(&self.job, health.as_ref().ok().copied());
            let artifacts = report.artifacts.filter(|_| !has_artifacts);
            has_artifacts |= artifacts.is_some();
            let phase = clocks.advance(job.is_in_line(), has_artifacts, health.is_ok());
            self.note(|observed| {
                observed.phase = phase;
                observed.fault = health.clone().err().filter(|_| phase.is_admitted());
                observed.artifacts = artifacts.or(observed.artifacts.take());
                if phase == Phase::Ready {
                    let took = clocks.admitted.map(|since| since.elapsed()).unwrap_or_default();
                    observed.first_ready.get_or_insert((Instant::now(), took));
                }
            });
            tokio::select! {
                biased;
                _ = job.control.ended() => return job.control.error().unwrap_or("its job was stopped".into()),
                _ = reports.changed() => {}
                () = job.ended() => return self.cause_of_end(),
                () = job.admitted(), if clocks.admitted.is_none() => {}
                () = job.container_started(), if clocks.container_started.is_none() => {
                    clocks.container_started = Some(Instant::now());
                }
                () = self.refused.notified() => refusing = checked.ok(),
                () = until_it_connects(refusing) => refusing = None,
                failure = self.until_overdue(&clocks, health) => {
                    job.control.end_for(EarlyEnd::Stopped, failure.clone());
                    return failure;
                }
            }
        }
    }

    /// Waits until a replica has not been ready for too long, and gives the reason.
    async fn until_overdue(&self, clocks: &Clocks, health: Result<SocketAddr, String>) -> String {
        let (since, limit, what) = match clocks.was_ready {
            false => (clocks.container_started, self.revision.start_timeout, "not healthy after"),
            true => {
                let limit = self.jobs.node().config.health.continuous_interval.0 * UNHEALTHY_INTERVALS;
                (clocks.unhealthy_since, limit, "unhealthy for")
            }
        };
        let (Some(since), Err(fault)) = (since, health) else { return std::future::pending().await };
        sleep_until(since + limit).await;
        let advice = "; it must listen on 0.0.0.0, and --start-timeout gives it longer";
        format!("{what} {}: {fault}{}", Span(limit), if clocks.was_ready { "" } else { advice })
    }

    fn cause_of_end(&self) -> String {
        let store = &self.jobs.node().store;
        let flow = store.job(&self.job).ok().flatten().map(|record| record.flow);
        let cause =
            flow.and_then(|flow| flow.errors.first().cloned().or_else(|| flow.failure(&store.ops(&self.job).ok()?)));
        cause.unwrap_or("its job has ended".into())
    }
}

impl Clocks {
    fn advance(&mut self, is_in_line: bool, has_artifacts: bool, is_healthy: bool) -> Phase {
        if is_in_line {
            return if has_artifacts { Phase::Waiting } else { Phase::Fetching };
        }
        self.admitted.get_or_insert_with(Instant::now);
        self.was_ready |= is_healthy;
        self.unhealthy_since =
            (self.was_ready && !is_healthy).then(|| self.unhealthy_since.unwrap_or_else(Instant::now));
        match (is_healthy, self.was_ready) {
            (true, _) => Phase::Ready,
            (false, true) => Phase::Unhealthy,
            (false, false) => Phase::Starting,
        }
    }
}

/// Waits until `address` takes a connection. It never ends if there is none.
async fn until_it_connects(address: Option<SocketAddr>) {
    let Some(address) = address else { return std::future::pending().await };
    loop {
        sleep(REDIAL_INTERVAL).await;
        if dial(address).await.is_ok() {
            return;
        }
    }
}
