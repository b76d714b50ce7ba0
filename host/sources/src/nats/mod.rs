//! A node's side of the queue: takes jobs, holds their leases, and answers for them.

mod ahead;
mod delivery;
mod outputs;
mod placement;
mod pulls;
mod report;
mod requests;
mod source;
mod upcoming;
mod upload;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_doctor::Scope;
use berth_fleet::{FleetRecord, Member, StopRequest};
use berth_job::Diagnostic;
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::JobSnapshot;
use futures_util::StreamExt;

pub use self::delivery::Delivery;
use self::placement::Deferral;
use self::report::Outcome;
pub use self::source::FleetSource;
use self::source::Link;
use crate::error::Result;
use crate::source::{Attempt, JobSource, NodeSnapshot, Renewal, Settlement};
use crate::{Activity, SourceError, WorkStatus};

/// How often a node that leaves a job to others looks whether one has taken it, and another job is next.
const DEFERRAL_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The most requests that are answered at once. One about a pull waits for a while.
const MAX_REQUESTS: usize = 64;

#[async_trait]
impl JobSource for FleetSource {
    type Ticket = Delivery;
    type Outcome = Outcome;
    const SCOPE: Scope<'static> = Scope::Jobs;
    const ACCEPTS_ONLY_SUCCESS: bool = true;
    const DELIVERY_TAKES_SLOT: bool = false;

    fn name(&self) -> &str {
        &self.name
    }

    async fn announce(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<String> {
        let NodeSnapshot { node, report, manager } = snapshot;
        let in_slots = status.running.iter().filter(|(job, _)| !manager.is_publishing(job));
        let leases = node.store.gpu_leases().map_err(Diagnostic::from)?;
        let is_busy = |gpu| node.gpus.latest().is_some_and(|survey| survey.others_use(gpu).is_busy);
        let is_free = |gpu| !is_busy(gpu) && leases.iter().all(|lease| lease.uuid != gpu.uuid);
        let member = Member {
            id: self.store.node_id().into(),
            name: self.node_name.clone(),
            host_name: berth_store::host_name(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_draining: status.activity == Activity::Draining,
            slots: status.slots,
            running: in_slots.map(|(_, running)| running.label.clone()).collect(),
            pools: node.config.work.pools.clone(),
            gpus: report.gpus.iter().map(|gpu| gpu.name.clone()).collect(),
            free_gpus: report.gpus.iter().filter(|gpu| is_free(gpu)).count(),
            public_key: Some(self.public_key.clone()),
            shares_files: node.config.cache.peers,
            accepted: status.accepted,
            failed: status.failed,
        };
        let fleet = self.fleet().await?;
        let shown = fleet.show(&member).await;
        // The server may have come back without its store.
        if shown.is_err() && fleet.reopen(&self.settings).await {
            return Ok(fleet.show(&member).await.map(|()| member.id)?);
        }
        Ok(shown.map(|()| member.id)?)
    }

    async fn claim(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<Option<Delivery>> {
        let NodeSnapshot { node, manager, .. } = snapshot;
        // What a job needs looks free from its claim until it is in the manager's line.
        let is_one_on_its_way =
            status.running.keys().any(|job| node.store.job(job).is_ok_and(|record| record.is_none()));
        // What an earlier class waits for goes to no later one, or a stream of small jobs would starve a large one.
        let mut are_gpus_kept = false;
        let mut is_capacity_kept = false;
        let mut is_too_busy = false;
        let deferral = self.deferral.lock().take();
        for busy in self.fleet().await?.busy_classes().await? {
            let class = &busy.class;
            let needs = class.wants.needs();
            let needs_gpus = class.wants.has_gpus();
            let needs_capacity = !needs.capacity.is_empty();
            let is_fit = requests::unmet_need(class, snapshot).is_none();
            let is_held_back = (needs_gpus && (are_gpus_kept || is_one_on_its_way))
                || (needs_capacity && (is_capacity_kept || is_one_on_its_way));
            if !is_fit || is_held_back {
                continue;
            }
            if !manager.could_start(&needs).await {
                if busy.has_unclaimed && manager.check_needs(&needs).await.is_ok() {
                    are_gpus_kept |= needs_gpus;
                    is_capacity_kept |= needs_capacity;
                    is_too_busy = true;
                }
            } else if self.defers(&busy, node, deferral.as_ref()).await? {
                // It takes no later job meanwhile, so a job that no node has the files of keeps its turn.
                break;
            } else if let Some(delivery) = self.take_from(&busy.name, class, status).await? {
                return Ok(Some(delivery));
            }
        }
        *self.idle_at.lock() = (!is_too_busy).then(Instant::now);
        Ok(None)
    }

    async fn answer_requests(&self, snapshot: &(dyn Fn() -> NodeSnapshot + Sync)) -> Infallible {
        if let Some(Link { fleet, requests, .. }) = self.link.get() {
            let answer = |request: async_nats::Message| async move {
                let answer = requests::answer(&request.payload, &snapshot(), &self.pulls).await;
                fleet.answer(request, &answer).await;
            };
            (&mut *requests.lock().await).for_each_concurrent(MAX_REQUESTS, answer).await;
        }
        std::future::pending().await
    }

    async fn fetch_ahead(&self, snapshot: &(dyn Fn() -> NodeSnapshot + Sync)) -> Infallible {
        self.keep_fetching_ahead(snapshot).await
    }

    async fn news(&self) {
        let until = self.deferral.lock().as_ref().and_then(Deferral::end);
        if let Some(until) = until {
            return tokio::time::sleep_until(until.min(Instant::now() + DEFERRAL_POLL_INTERVAL).into()).await;
        }
        let Some(Link { news, .. }) = self.link.get() else { return std::future::pending().await };
        // One look at the queue answers all that have come.
        if (&mut *news.lock().await).ready_chunks(65_536).next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Renews the lease. The record comes first, or a node that has lost the job would keep up its new holder's lease.
    async fn renew(&self, delivery: &Delivery) -> Result<Renewal> {
        let hear =
            |record: &mut FleetRecord| record.stop = record.stop.map(|stop| StopRequest { is_heard: true, ..stop });
        let record = self.amend_own(delivery, hear).await?;
        let record = record.filter(|record| self.holds(delivery, record) && record.flow.outcome.is_none());
        let stop = record.ok_or(SourceError::Lost)?.stop;
        self.fleet().await?.acknowledge(&delivery.reply, "+WPI").await?;
        Ok(stop.map_or(Renewal::GoOn, |StopRequest { kill, .. }| Renewal::Stop { kill }))
    }

    async fn request(&self, delivery: &Delivery, attempt: &Attempt) -> Result<JobRequest, Outcome> {
        let Delivery { id, job, order, definition, secrets, .. } = delivery;
        let mut request = report::request_of(id, job, order, definition, secrets, &attempt.node).await?;
        attempt.manager.admit(&mut request).await.map_err(|refusal| report::not_run(&refusal))?;
        self.fetch_upload(delivery, &attempt.node).await.map(|()| request)
    }

    async fn report(&self, delivery: &Delivery, job: &ActiveJob, attempt: &Attempt) -> Infallible {
        self.keep_sending(delivery, job, &attempt.node).await
    }

    async fn outcome(&self, delivery: &Delivery, ended: Result<JobSnapshot, Diagnostic>, attempt: &Attempt) -> Outcome {
        report::outcome(delivery, ended, attempt).await
    }

    async fn deliver(&self, delivery: &Delivery, outcome: &mut Outcome, attempt: &Attempt) -> Result<()> {
        Ok(outputs::send(self.fleet().await?, delivery, &attempt.node, &self.node_name, outcome).await?)
    }

    async fn settle(&self, delivery: &Delivery, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        match outcome {
            Outcome::Ended { flow, ops } => self.send_result(delivery, flow, ops, &attempt.node).await,
            Outcome::NotRun { reason, is_loss } => {
                self.requeue(delivery, *is_loss, Some(reason)).await.map(|()| Settlement::Failed(reason.clone()))
            }
        }
    }

    async fn hand_back(&self, delivery: &Delivery, has_crashed: bool, _: &Attempt) -> Result<()> {
        self.requeue(delivery, has_crashed, None).await
    }

    async fn leave(&self) {
        if let Some(Link { fleet, .. }) = self.link.get() {
            fleet.hide(self.store.node_id()).await.ok();
        }
    }
}
