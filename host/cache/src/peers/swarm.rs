//! One download of a resource among the fleet's: its offers, and the peers that it may ask.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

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
/// The bytes a second below which peers are given up, however well they answer.
const MIN_RATE: u64 = 64 << 10;
/// A download that has not looked at its rate for this long was not waiting for peers meanwhile.
const IDLE_TIME: Duration = Duration::from_secs(3);

/// A peer, and what this download has seen of it.
pub(crate) struct Candidate {
    pub peer: Arc<dyn Peer>,
    /// The requests that it is answering now.
    pub requests: AtomicUsize,
    failures: AtomicU32,
    is_given_up: AtomicBool,
    /// The progress that it first reported.
    first_progress: AtomicU64,
}

impl Candidate {
    fn new(peer: Arc<dyn Peer>) -> Arc<Self> {
        Arc::new(Self {
            peer,
            requests: AtomicUsize::new(0),
            failures: AtomicU32::new(0),
            is_given_up: AtomicBool::new(false),
            first_progress: AtomicU64::new(u64::MAX),
        })
    }

    pub fn give_up(&self, reason: &str) {
        if !self.is_given_up.swap(true, Relaxed) {
            tracing::warn!(peer = self.peer.name(), "a download goes on without a peer: {reason}");
        }
    }

    pub fn note_success(&self) {
        self.failures.store(0, Relaxed);
    }

    pub fn note_failure(&self, reason: &str) {
        if self.failures.fetch_add(1, Relaxed) + 1 >= MAX_FAILURES {
            self.give_up(reason);
        }
    }
}

/// The time over which the rate is measured.
struct Window {
    began: Instant,
    headway: u64,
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
    total_bytes: u64,
    candidates: Mutex<Vec<Arc<Candidate>>>,
    searched: OnceCell<()>,
    window: Mutex<Option<Window>>,
    stall_timeout: Duration,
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
        let standing = Arc::new(Standing { rank: 0.into(), progress: progress.clone(), upstream_bytes: 0.into() });
        let offer =
            |(key, size): &(String, u64)| (key.clone(), Offer::new(key.clone(), *size, standing.clone()).into());
        let swarm = Self {
            offers: files.iter().map(offer).collect(),
            file_ids: files.iter().take(MAX_SEARCHED_FILES).map(|(key, _)| wire::file_id(key)).collect(),
            total_bytes: files.iter().map(|(_, size)| *size).fold(0, u64::saturating_add),
            sharing,
            standing,
            taken: Mutex::default(),
            candidates: Mutex::default(),
            searched: OnceCell::new(),
            window: Mutex::default(),
            stall_timeout: cache.settings.stall_timeout.0,
        };
        // The offers come first, since a later node may ask as soon as the fleet knows of this one.
        swarm.offers.values().for_each(|offer| swarm.sharing.add(offer));
        let joined = directory.join(&wire::file_id(topic)).await?;
        swarm.standing.rank.store(joined.rank, Relaxed);
        swarm.candidates.lock().extend(joined.earlier.into_iter().map(Candidate::new));
        Some(Arc::new(swarm))
    }

    /// The offer for a download to fill. A resource may have one file at two paths, and peers see only the first.
    pub fn take_offer(&self, key: &str) -> Option<Arc<Offer>> {
        let offer = self.offers.get(key)?;
        let unseen = || Offer::new(key.into(), offer.size, self.standing.clone()).into();
        Some(if self.taken.lock().insert(key.into()) { offer.clone() } else { unseen() })
    }

    pub fn rank(&self) -> u64 {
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
        candidates.extend(found.into_iter().map(Candidate::new));
    }

    /// Counts what a peer says that it has received, since it may be busy with the resource's other files. A peer that
    /// makes this up can hold a download only for as long as the resource would take at the lowest rate.
    pub fn note_progress(&self, candidate: &Candidate, progress: u64) {
        let first = candidate.first_progress.fetch_min(progress, Relaxed).min(progress);
        self.standing.upstream_bytes.fetch_max((progress - first).min(self.total_bytes), Relaxed);
    }

    /// Whether the download has been under the lowest rate for `cache.stall-timeout`. It says so once for each such time.
    pub fn has_stalled(&self) -> bool {
        let now = Instant::now();
        let headway = self.standing.headway();
        let fresh = || Window { began: now, headway, last_look: now };
        let mut window = self.window.lock();
        window.take_if(|window| now - window.last_look > self.silence_timeout() + IDLE_TIME);
        let window = window.get_or_insert_with(fresh);
        window.last_look = now;
        let length = now - window.began;
        length >= self.stall_timeout.max(self.silence_timeout())
            && per_second(headway.saturating_sub(std::mem::replace(window, fresh()).headway), length) < MIN_RATE
    }

    /// How long a peer may say nothing. It is well within the stall timeout, so the node behind a silent one has gone to
    /// the origin before the nodes behind that lose patience.
    pub fn silence_timeout(&self) -> Duration {
        (self.stall_timeout / 3).max(IDLE_TIME)
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        self.offers.values().for_each(|offer| self.sharing.withdraw(offer));
    }
}
