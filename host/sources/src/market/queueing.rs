//! Finds out where the node stands in a market: in a queue, with a job, or with neither.
//!
//! The queue is always read before the Runs. A node leaves a queue in the same step that gives it a Run, so in that
//! order it cannot seem to have neither.

use std::time::{Duration, Instant};

use berth_chain::{Address, ChainError, Intent, Purpose, RunAddresses, SYSTEM};
use berth_store::MarketJob;

use super::definition::Outcome;
use super::hold_ups::lack_of_gpus;
use super::joining::{Joining, Preparation};
use super::taken_job::TakenJob;
use super::{MarketSource, MarketWork};
use crate::error::Result;
use crate::source::{NodeSnapshot, Ticket};
use crate::{SourceError, WorkStatus};

/// How long an exit waits for a poster to fetch a confidential result, as a Nosana node does.
const OFFER_TIME: Duration = Duration::from_secs(60);

/// What this process knows of the node's place.
#[derive(Default, PartialEq, Eq)]
enum Place {
    /// An earlier process, or another program, may have left the node in any queue.
    #[default]
    Unknown,
    /// The node has sent `work` to this market, or was found in its queue. It may have left it since.
    Queue(Address),
    /// The node is in no queue, and may have Runs.
    Runs,
    /// The node is in no queue and has no Run, and only its own `work` can change that.
    Nowhere,
}

/// The state of the loop from one claim to the next.
#[derive(Default)]
pub(super) struct Round {
    place: Place,
    /// Whether the last look has found the node in the queue, so that the next waits until a read is due.
    is_waiting: bool,
    /// Whether the node has left a queue, and not yet found the job for which it left.
    may_have_missed_job: bool,
    /// Whether the last scan has found more Runs than the one that was taken.
    has_more_runs: bool,
    pub preparation: Preparation,
}

impl Round {
    /// Notes that `work` is about to be sent.
    pub fn enter_queue(&mut self, market: Address) {
        self.place = Place::Queue(market);
    }
}

impl MarketSource {
    /// Takes one step of the loop, if there is one to take.
    pub(super) async fn look_for_work(
        &self,
        snapshot: &NodeSnapshot,
        status: &WorkStatus,
    ) -> Result<Option<MarketWork>> {
        let round = &mut *self.round.lock().await;
        let new_runs = self.new_runs();
        if round.is_waiting && !new_runs.is_due() {
            return Ok(None);
        }
        round.is_waiting = false;
        let began = Instant::now();
        let work = self.step(round, snapshot, status).await;
        new_runs.note_read(began, self.wallet.rpc.slot());
        work
    }

    async fn step(
        &self,
        round: &mut Round,
        snapshot: &NodeSnapshot,
        status: &WorkStatus,
    ) -> Result<Option<MarketWork>> {
        let unsettled = self.unsettled(snapshot)?;
        if let Some(job) = unsettled.iter().find(|job| !status.running.contains_key(*job)) {
            let message = format!("job {job} has not been settled, and no other is taken before it is");
            return Err(SourceError::denied(message, "the log says why; the next start tries again"));
        }
        if !status.running.is_empty() {
            return if round.has_more_runs {
                self.take_job(round, snapshot, status.running.keys()).await
            } else {
                Ok(None)
            };
        }
        if round.place == Place::Nowhere && self.is_held_up(&round.preparation, snapshot).await {
            return Ok(None);
        }
        let may_wait = lack_of_gpus(snapshot).await.is_none();
        if self.sort_out_place(round, may_wait).await? {
            return Ok(None);
        }
        if let Some(work) = self.take_job(round, snapshot, []).await? {
            return Ok(Some(work));
        }
        if self.is_held_up(&round.preparation, snapshot).await {
            return Ok(None);
        }
        match self.join(round, snapshot).await? {
            Joining::Benchmark(benchmark) => Ok(Some(MarketWork::Benchmark(benchmark))),
            Joining::Later => Ok(None),
            Joining::Sent if self.sort_out_place(round, true).await? => Ok(None),
            Joining::Sent => self.take_job(round, snapshot, []).await,
        }
    }

    /// The jobs whose tickets are stored and not settled.
    fn unsettled(&self, snapshot: &NodeSnapshot) -> Result<Vec<String>> {
        let all = snapshot.node.store.unsettled_assignments::<MarketWork, Outcome>(&self.name)?;
        Ok(all.iter().map(|(work, _)| work.job().into()).collect())
    }

    /// Sees any pending `work` through, leaves the queues that the node should not be in, and returns whether it waits
    /// in one. Unless it `may_wait`, it leaves them all.
    async fn sort_out_place(&self, round: &mut Round, may_wait: bool) -> Result<bool> {
        let wallet = &self.wallet;
        wallet.catch_up().await?;
        if let Some(work) = wallet.pending(Purpose::Work, None)? {
            wallet.see_through(&work).await?;
        }
        if round.place == Place::Unknown {
            round.place = self.keep_one_queue().await?.map_or(Place::Runs, Place::Queue);
            round.may_have_missed_job = true;
        }
        let Place::Queue(address) = round.place else { return Ok(false) };
        let market = wallet.find_market(address).await?;
        match market.and_then(|market| Some((market.position_of(&wallet.address)?, market.nodes().len()))) {
            Some((position, length)) if may_wait => {
                if self.stand(format!("queued at place {position} of {length} in market {address}")) {
                    tracing::info!(position, length, market = %address, "queued");
                }
                round.is_waiting = true;
                return Ok(true);
            }
            Some(_) => self.leave_queue(address).await?,
            None => {}
        }
        self.standing.lock().take();
        round.place = Place::Runs;
        round.may_have_missed_job = true;
        Ok(false)
    }

    /// Leaves each queue but that of the node's market, and that too if the node has a job. Gives the one that is kept.
    async fn keep_one_queue(&self) -> Result<Option<Address>> {
        let queues = self.wallet.queues().await?;
        let is_wanted = |market: &Address| self.backend.is_some() || self.market == Some(*market);
        let mut kept = queues.iter().copied().find(is_wanted);
        if kept.is_some() && !self.wallet.runs().await?.is_empty() {
            kept = None;
        }
        for market in queues.into_iter().filter(|market| Some(*market) != kept) {
            self.leave_queue(market).await?;
        }
        Ok(kept)
    }

    async fn leave_queue(&self, market: Address) -> Result<()> {
        let wallet = &self.wallet;
        let sent = wallet.send(Intent::new(Purpose::Stop, vec![wallet.instructions().stop(market)])).await;
        if let Err(cause @ (ChainError::Unreachable(_) | ChainError::Setup(_))) = sent {
            return Err(cause.into());
        }
        // A refusal may only mean that a job has come first.
        if wallet.find_market(market).await?.is_some_and(|market| market.nodes().contains(&wallet.address)) {
            let cause = sent.err().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Err(SourceError::Unreachable(format!("the node is still in the queue of {market}{cause}")));
        }
        tracing::info!(%market, "left the queue");
        Ok(())
    }

    /// Takes the oldest job that the chain has given the node, and that is neither `running` nor unsettled.
    async fn take_job(
        &self,
        round: &mut Round,
        snapshot: &NodeSnapshot,
        running: impl IntoIterator<Item = &String>,
    ) -> Result<Option<MarketWork>> {
        let wallet = &self.wallet;
        let mut unsettled = self.unsettled(snapshot)?;
        unsettled.extend(running.into_iter().cloned());
        let runs = wallet.runs().await?;
        let has_no_run = runs.is_empty();
        let mut runs = Vec::from_iter(runs.into_iter().filter(|(_, run)| !unsettled.contains(&run.job.to_string())));
        round.has_more_runs = runs.len() > 1;
        runs.truncate(1);
        if let Some((run_address, run)) = runs.pop() {
            let addresses = RunAddresses { job: run.job, run: run_address };
            let job = wallet.find_job(run.job).await?;
            let job = job.ok_or_else(|| SourceError::Unreachable(format!("job {} has gone", run.job)))?;
            round.may_have_missed_job = false;
            return self.record(round, TakenJob::new(addresses, run.time, &job, wallet), snapshot).map(Some);
        }
        if round.may_have_missed_job {
            let mut ended = wallet.jobs_without_result().await?.into_iter();
            if let Some((address, job)) = ended.find(|(address, _)| !unsettled.contains(&address.to_string())) {
                let addresses = RunAddresses { job: address, run: SYSTEM };
                let taken = TakenJob::new(addresses, job.time_start, &job, wallet);
                return self.record(round, taken, snapshot).map(Some);
            }
            round.may_have_missed_job = false;
        }
        if has_no_run {
            round.place = Place::Nowhere;
        }
        Ok(None)
    }

    fn record(&self, round: &mut Round, mut taken: TakenJob, snapshot: &NodeSnapshot) -> Result<MarketWork> {
        let store = &snapshot.node.store;
        taken.is_repeat = store.job(&taken.id)?.is_some();
        store.add_market_job(&MarketJob {
            job: &taken.id,
            started_at: taken.started_at,
            network: &self.wallet.id.network,
            market: &taken.market.to_string(),
            definition: &taken.definition().to_string(),
            price: taken.price,
        })?;
        store.charge_last_transaction(&self.wallet.id, Purpose::Work.name(), &taken.id)?;
        round.place = Place::Runs;
        Ok(MarketWork::Job(taken.into()))
    }

    /// Leaves the queue, and gives any job that has come before that.
    pub(super) async fn leave_market(&self, snapshot: &NodeSnapshot) -> Result<Option<MarketWork>> {
        let round = &mut *self.round.lock().await;
        let has_never_joined = !self.wallet.has_ever_signed(Purpose::Work)?;
        let has_nothing_to_leave = round.place == Place::Nowhere || (round.place == Place::Unknown && has_never_joined);
        if !has_nothing_to_leave {
            self.sort_out_place(round, false).await?;
            if let Some(work) = self.take_job(round, snapshot, []).await? {
                return Ok(Some(work));
            }
        }
        // A `stop` may have landed unseen, and its fee belongs in the books. One that is refused has cost nothing.
        if let Some(stop) = self.wallet.pending(Purpose::Stop, None)?
            && let Err(cause @ ChainError::Unreachable(_)) = self.wallet.see_through(&stop).await
        {
            return Err(cause.into());
        }
        let last_job = self.last_job.lock().take();
        if let Some(job) = last_job {
            snapshot.manager.until_offer_is_taken(&job, OFFER_TIME).await;
        }
        Ok(None)
    }
}
