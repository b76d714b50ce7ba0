//! One download of a resource among the fleet's: its offers, and the peers that it may ask.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use berth_job::units::Rate;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::offers::Standing;
use super::{Offer, Peer, Sharing, wire};
use crate::Cache;
use crate::progress::{DownloadProgress, per_second};

/// The most files that a search names. They are the largest.
pub(super) const MAX_SEARCHED_FILES: usize = 64;
/// How many requests in a row may fail before a peer is given up.
const MAX_FAILURES: u32 = 3;
/// Requests that fail within this time of each other have failed for one cause, and count as one.
pub(crate) const FAILURE_PAUSE: Duration = Duration::from_millis(250);
/// The bytes a second below which peers are given up, however well they answer.
const MIN_RATE: u64 = 64 << 10;
/// The time over which that is measured, in stall timeouts. By default it is as long as an origin may ask a node to wait,
/// and during which the whole fleet should not turn to that origin.
const WINDOW_TIMEOUTS: u32 = 20;
/// A download that has not looked at its rate for this long was not waiting for peers meanwhile.
const IDLE_TIME: Duration = Duration::from_secs(3);

/// A peer, and what this download has seen of it.
pub(crate) struct Candidate {
    pub peer: Arc<dyn Peer>,
    /// The resource's name, for the log.
    resource: String,
    /// The requests that it is answering now.
    pub requests: AtomicUsize,
    /// How many times in a row it has failed, and when it last did.
    failures: Mutex<Option<(u32, Instant)>>,
    is_given_up: AtomicBool,
}

impl Candidate {
    fn new(peer: Arc<dyn Peer>, resource: &str) -> Arc<Self> {
        Arc::new(Self {
            peer,
            resource: resource.into(),
            requests: AtomicUsize::new(0),
            failures: Mutex::default(),
            is_given_up: AtomicBool::new(false),
        })
    }

    pub fn give_up(&self, reason: &str) {
        if !self.is_given_up.swap(true, Relaxed) {
            tracing::warn!(
                peer = self.peer.name(),
                resource = self.resource,
                "a download goes on without a peer: {reason}"
            );
        }
    }

    pub fn note_success(&self) {
        *self.failures.lock() = None;
    }

    pub fn note_failure(&self, reason: &str) {
        let mut failures = self.failures.lock();
        if failures.is_some_and(|(_, last)| last.elapsed() < FAILURE_PAUSE) {
            return;
        }
        let count = failures.map_or(0, |(count, _)| count) + 1;
        *failures = Some((count, Instant::now()));
        if count >= MAX_FAILURES {
            self.give_up(reason);
        }
    }
}

/// The time over which the rate is measured.
struct Window {
    began: Instant,
    received: u64,
    last_look: Instant,
}

pub(crate) struct Swarm {
    sharing: Arc<Sharing>,
    standing: Arc<Standing>,
    offers: HashMap<String, Arc<Offer>>,
    /// The keys whose offers a download has taken.
    taken: Mutex<HashSet<String>>,
    /// The ids of the largest files.
    file_ids: Vec<String>,
    candidates: Mutex<Vec<Arc<Candidate>>>,
    searched: OnceCell<()>,
    window: Mutex<Option<Window>>,
    stall_timeout: Duration,
    max_rate: Option<u64>,
}

impl Swarm {
    /// Offers `files`, each a key and a size, and joins the fleet's download of `topic`. `None` outside a fleet.
    pub async fn join(
        cache: &Cache,
        topic: &str,
        mut files: Vec<(String, u64)>,
        progress: &Arc<DownloadProgress>,
    ) -> Option<Arc<Self>> {
        let sharing = cache.sharing.clone();
        let directory = sharing.directory.get().filter(|_| !files.is_empty())?.clone();
        files.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let standing = Arc::new(Standing { rank: 0.into(), progress: progress.clone() });
        let offer =
            |(key, size): &(String, u64)| (key.clone(), Offer::new(key.clone(), *size, standing.clone()).into());
        let swarm = Self {
            offers: files.iter().map(offer).collect(),
            file_ids: files.iter().take(MAX_SEARCHED_FILES).map(|(key, _)| wire::file_id(key)).collect(),
            sharing,
            standing,
            taken: Mutex::default(),
            candidates: Mutex::default(),
            searched: OnceCell::new(),
            window: Mutex::default(),
            stall_timeout: cache.settings.stall_timeout.0,
            max_rate: cache.settings.max_rate.map(Rate::bytes_per_second),
        };
        // The offers come first, since a later node may ask as soon as the fleet knows of this one.
        swarm.offers.values().for_each(|offer| swarm.sharing.add(offer));
        let topic = wire::file_id(topic);
        let rank = directory.announce(&topic).await?;
        swarm.standing.rank.store(rank, Relaxed);
        let earlier = directory.earlier(&topic, rank).await;
        swarm.candidates.lock().extend(earlier.into_iter().map(|peer| Candidate::new(peer, &progress.name)));
        Some(Arc::new(swarm))
    }

    /// The offer for a download to fill. A resource may have one file at two paths, and peers see only the first.
    pub fn take_offer(&self, key: &str) -> Option<Arc<Offer>> {
        let offer = self.offers.get(key)?;
        let unseen = || Offer::new(key.into(), offer.size, self.standing.clone()).into();
        Some(if self.taken.lock().insert(key.into()) { offer.clone() } else { unseen() })
    }

    /// The rank with which to ask a peer. With 0 the peer gives only what it has whole, which is all that is wanted of one
    /// that may download at less than half of this node's rate.
    pub fn rank_towards(&self, peer: &dyn Peer) -> u64 {
        let is_slower = peer.max_rate().is_some_and(|theirs| self.max_rate.is_none_or(|own| theirs < own / 2));
        if is_slower { 0 } else { self.rank() }
    }

    fn rank(&self) -> u64 {
        self.standing.rank.load(Relaxed)
    }

    /// The peers that have not been given up and that `is_wanted` accepts, the preferred one first. Once there is none,
    /// the whole fleet is asked, but only once for the resource.
    pub async fn candidates(&self, is_wanted: impl Fn(&Candidate) -> bool) -> Vec<Arc<Candidate>> {
        let usable = || {
            let all = self.candidates.lock();
            Vec::from_iter(all.iter().filter(|it| !it.is_given_up.load(Relaxed) && is_wanted(it)).cloned())
        };
        let known = usable();
        if !known.is_empty() {
            return known;
        }
        self.searched.get_or_init(|| self.search()).await;
        usable()
    }

    async fn search(&self) {
        let Some(directory) = self.sharing.directory.get() else { return };
        let mut found = directory.search(&self.file_ids, self.rank()).await;
        let mut candidates = self.candidates.lock();
        found.retain(|peer| candidates.iter().all(|known| known.peer.identity() != peer.identity()));
        candidates.extend(found.into_iter().map(|peer| Candidate::new(peer, &self.standing.progress.name)));
    }

    /// Gives up all known peers if the download has been too slow for too long. Returns whether it has.
    pub fn give_up_if_stalled(&self) -> bool {
        let mut window = self.window.lock();
        let now = Instant::now();
        let received = self.standing.progress.received.load(Relaxed);
        let fresh = || Window { began: now, received, last_look: now };
        window.take_if(|window| now - window.last_look > self.silence_timeout() + IDLE_TIME);
        let window = window.get_or_insert_with(fresh);
        window.last_look = now;
        let length = now - window.began;
        if length < self.stall_timeout.saturating_mul(WINDOW_TIMEOUTS) {
            return false;
        }
        let has_stalled = per_second(received - std::mem::replace(window, fresh()).received, length) < MIN_RATE;
        if has_stalled {
            self.candidates.lock().iter().for_each(|candidate| candidate.give_up("it is too slow"));
        }
        has_stalled
    }

    /// How long a peer may say nothing. A live one answers every second, even if it has no bytes.
    pub fn silence_timeout(&self) -> Duration {
        (self.stall_timeout / 3).max(IDLE_TIME)
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        self.offers.values().for_each(|offer| self.sharing.withdraw(offer));
    }
}
