//! A job that the chain has given the node, and what the chain says of it while it runs.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use berth_chain::accounts::Job;
use berth_chain::{Address, JobView, RunAddresses, Subscription, Topic, Wallet};
use berth_ipfs::Cid;
use berth_job::state::EarlyEnd;
use berth_runner::Control;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::SourceError;
use crate::error::Result;

/// How long a job runs past its deadline while the chain cannot be read, since its poster may have extended it.
const GRACE_WITHOUT_CHAIN: Duration = Duration::from_secs(30);
pub(super) const MARKET_CLOSED: &str = "the job's market has been closed, so the node cannot be paid";

/// Why the chain ends a job.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Ending {
    Expired,
    /// Its poster has sent `end`.
    Ended,
    MarketClosed,
}

impl Ending {
    pub fn apply_to(self, control: &Control) {
        match self {
            Self::Expired => control.end(EarlyEnd::Expired),
            Self::Ended => control.end(EarlyEnd::Stopped),
            Self::MarketClosed => control.fail(EarlyEnd::Stopped, MARKET_CLOSED.into()),
        }
    }
}

/// When a job's time is up.
#[derive(Clone, Copy)]
struct Deadline {
    /// In the chain's seconds.
    on_chain: i64,
    /// By this machine's clock. `None` if that is too far off to count.
    here: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
pub struct TakenJob {
    /// The job's address, which is its id on this node too.
    pub(super) id: String,
    pub(super) addresses: RunAddresses,
    /// The job's own market, which need not be the one that the node is told to join.
    pub(super) market: Address,
    /// The Run's time, in the chain's seconds.
    pub(super) started_at: i64,
    pub(super) poster: Address,
    /// Whether the node has had another job of this address.
    pub(super) is_repeat: bool,
    definition: [u8; 32],
    /// The price of a second, in millionths of a NOS.
    pub(super) price: u64,
    /// The slot in which the job was seen. In an older one it may not exist, and would seem to have gone.
    slot: u64,
    #[serde(skip)]
    deadline: Mutex<Option<Deadline>>,
    #[serde(skip)]
    ending: SetOnce<Ending>,
    #[serde(skip)]
    changes: OnceLock<Subscription>,
    /// Is set once the chain has been asked about the job.
    #[serde(skip)]
    first_read: SetOnce<()>,
}

impl TakenJob {
    pub(super) fn new(addresses: RunAddresses, started_at: i64, job: &Job, wallet: &Wallet) -> Self {
        Self {
            id: addresses.job.to_string(),
            addresses,
            market: job.market,
            started_at,
            poster: job.project,
            is_repeat: false,
            definition: job.definition,
            price: job.price,
            slot: wallet.rpc.slot(),
            deadline: Mutex::default(),
            ending: SetOnce::new(),
            changes: OnceLock::new(),
            first_read: SetOnce::new(),
        }
    }

    pub(super) fn definition(&self) -> Cid {
        Cid(self.definition)
    }

    pub(super) fn nos_per_hour(&self) -> f64 {
        self.price as f64 * 3600.0 / 1e6
    }

    pub(super) async fn view(&self, wallet: &Wallet) -> Result<JobView> {
        wallet.rpc.reach_slot(self.slot);
        Ok(wallet.view_job(&self.addresses, self.market, self.started_at).await?)
    }

    /// Why the chain has ended the job, if it has.
    pub(super) fn ending(&self) -> Option<Ending> {
        self.ending.get().copied()
    }

    /// Waits until the chain ends the job.
    pub(super) async fn ended(&self) -> Ending {
        *self.ending.wait().await
    }

    /// Waits until the chain has been asked about the job, so that one whose time is up is not started.
    pub(super) async fn until_read(&self) {
        self.first_read.wait().await;
    }

    fn changes(&self, wallet: &Wallet) -> &Subscription {
        let topics = [self.addresses.job, self.addresses.run].map(Topic::Account);
        self.changes.get_or_init(|| Subscription::start(wallet.rpc.clone(), topics.into()))
    }

    /// Waits until the job should be read again.
    pub(super) async fn read_due(&self, wallet: &Wallet) {
        if self.ending.initialized() {
            return std::future::pending().await;
        }
        let deadline = self.deadline.lock().and_then(|deadline| deadline.here);
        let due = self.changes(wallet).due();
        match deadline {
            Some(time) => drop(tokio::time::timeout_at(time.into(), due).await),
            None => due.await,
        }
    }

    /// Reads the job, and acts on `extend`, `end`, the deadline and a closed market.
    pub(super) async fn follow(&self, wallet: &Wallet) -> Result<()> {
        let began = Instant::now();
        let view = self.view(wallet).await;
        self.changes(wallet).note_read(began, wallet.rpc.slot());
        let ending = match &view {
            Ok(JobView::Gone) => return Err(SourceError::Lost),
            Ok(JobView::Paid(_)) => Some(Ending::Ended),
            Ok(JobView::Running { has_market: false, .. }) => Some(Ending::MarketClosed),
            Ok(JobView::Running { job, run, now, .. }) => {
                self.set_deadline(run.deadline(job), *now);
                self.is_overdue_by(Duration::ZERO).then_some(Ending::Expired)
            }
            Err(_) => self.is_overdue_by(GRACE_WITHOUT_CHAIN).then_some(Ending::Expired),
        };
        if let Some(ending) = ending {
            self.ending.set(ending).ok();
        }
        self.first_read.set(()).ok();
        view.map(drop)
    }

    /// Notes a reading of the deadline. The chain's clock is read late and rounded down, so the earliest one is best.
    fn set_deadline(&self, on_chain: i64, now: i64) {
        let left = Duration::from_secs(on_chain.saturating_sub(now).try_into().unwrap_or(0));
        let mut deadline = self.deadline.lock();
        let earlier = deadline.filter(|deadline| deadline.on_chain == on_chain).and_then(|deadline| deadline.here);
        let here = [earlier, Instant::now().checked_add(left)].into_iter().flatten().min();
        *deadline = Some(Deadline { on_chain, here });
    }

    fn is_overdue_by(&self, grace: Duration) -> bool {
        let deadline = self.deadline.lock().and_then(|deadline| deadline.here);
        deadline.and_then(|time| Instant::now().checked_duration_since(time)).is_some_and(|late| late >= grace)
    }
}
