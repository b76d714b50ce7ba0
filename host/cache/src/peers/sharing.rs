//! Answers peers from the cache, and from the downloads that are under way.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_store::{Blob, Store};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout_at};

use super::offers::OfferState;
use super::swarm::MAX_SEARCHED_FILES;
use super::wire::{self, PeerRequest};
use super::{Offer, PeerDirectory};
use crate::folders::is_sealed;

/// How long a request waits for bytes that have not arrived. An answer within this time shows that the node is alive.
const WAIT_TIME: Duration = Duration::from_secs(1);
/// How many bytes are worth an answer before that time is up.
const MIN_BATCH_BYTES: u64 = 1 << 20;

/// A process's part in sharing files. It outlasts a reload, which makes a new [`crate::Cache`].
pub struct Sharing {
    store: Arc<Store>,
    /// The folder of blobs, as the latest configuration has it.
    pub(crate) blobs: Mutex<PathBuf>,
    pub(crate) directory: OnceLock<Arc<dyn PeerDirectory>>,
    /// The offers, by their files' ids.
    offers: Mutex<BTreeMap<String, Vec<Arc<Offer>>>>,
}

pub enum PeerAnswer {
    /// These bytes of a file of `size`. Unless it `is_whole`, nothing has checked them yet.
    Bytes {
        file: File,
        range: Range<u64>,
        size: u64,
        is_whole: bool,
    },
    Sha256(String),
    NotYet,
    Missing,
}

/// Answers from a file that has been checked. `None` if it has been removed or written to since.
fn answer_from_whole(path: &Path, blob: &Blob, wanted: Option<&Range<u64>>) -> Option<PeerAnswer> {
    let file = File::open(path).ok()?;
    file.metadata().ok().filter(|found| is_sealed(found) && found.len() == blob.size)?;
    Some(match wanted {
        None => PeerAnswer::Sha256(blob.sha256.clone()),
        Some(range) if range.end > blob.size => PeerAnswer::Missing,
        Some(range) => PeerAnswer::Bytes { file, range: range.clone(), size: blob.size, is_whole: true },
    })
}

/// Answers from a download, if that has at least `min_bytes` of what is wanted, or all of it.
fn answer_from_offer(offer: &Offer, wanted: Option<&Range<u64>>, min_bytes: u64) -> Option<PeerAnswer> {
    match &*offer.state.lock() {
        OfferState::Expected => None,
        OfferState::Whole(path, blob) => Some(answer_from_whole(path, blob, wanted).unwrap_or(PeerAnswer::Missing)),
        OfferState::Arriving(path, spans) => {
            let wanted = wanted?;
            let range = wanted.start..spans.first_gap(wanted.start).min(wanted.end);
            let is_enough = range.end == wanted.end || range.end - range.start >= min_bytes;
            let file = is_enough.then(|| File::open(path).ok())??;
            Some(PeerAnswer::Bytes { file, range, size: offer.size, is_whole: false })
        }
    }
}

impl Sharing {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, blobs: Mutex::default(), directory: OnceLock::new(), offers: Mutex::default() })
    }

    /// Has this process's downloads use peers from now on.
    pub fn use_directory(&self, directory: Arc<dyn PeerDirectory>) {
        self.directory.get_or_init(|| directory);
    }

    pub(super) fn add(&self, offer: &Arc<Offer>) {
        self.offers.lock().entry(wire::file_id(&offer.key)).or_default().push(offer.clone());
    }

    pub(super) fn withdraw(&self, offer: &Arc<Offer>) {
        let id = wire::file_id(&offer.key);
        let mut offers = self.offers.lock();
        let mut left = offers.remove(&id).unwrap_or_default();
        left.retain(|other| !Arc::ptr_eq(other, offer));
        if !left.is_empty() {
            offers.insert(id, left);
        }
    }

    fn offer_of(&self, file_id: &str) -> Option<Arc<Offer>> {
        self.offers.lock().get(file_id)?.iter().max_by_key(|offer| offer.stage()).cloned()
    }

    /// Answers from the blob store, for a file whose key `is_known` to the asker.
    fn answer_from_store(
        &self,
        file_id: &str,
        wanted: Option<&Range<u64>>,
        is_known: impl Fn(&str) -> bool,
    ) -> Option<PeerAnswer> {
        let blobs = self.blobs.lock().clone();
        let claims = self.store.claims_starting_with(file_id).ok()?;
        let mut known = claims.iter().filter(|claim| is_known(&claim.key));
        known.find_map(|claim| answer_from_whole(&blobs.join(&claim.blob.sha256), &claim.blob, wanted))
    }

    /// What the download with this rank could get of these files: 0 if one is whole here, and otherwise the rank of an
    /// earlier download that has one on its way.
    pub fn rank_for(&self, file_ids: &[String], rank: u64) -> Option<u64> {
        let of_file = |id: &String| match self.answer_from_store(id, None, |_| true) {
            Some(_) => Some(0),
            None => self.offer_of(id).map(|it| it.standing.rank.load(Relaxed)).filter(|own| (1..rank).contains(own)),
        };
        file_ids.iter().take(MAX_SEARCHED_FILES).filter(|id| wire::is_file_id(id)).filter_map(of_file).min()
    }

    /// Answers a member of the fleet. `identity` is what peers know this node by.
    pub async fn answer(&self, request: &PeerRequest, identity: &str) -> PeerAnswer {
        let is_known = |key: &str| bool::from(wire::proof(key, identity).as_bytes().ct_eq(request.proof.as_bytes()));
        let wanted = request.range.as_ref();
        let from_store = || self.answer_from_store(&request.file_id, wanted, is_known).unwrap_or(PeerAnswer::Missing);
        let offer = self.offer_of(&request.file_id).filter(|it| is_known(&it.key) && it.is_open_to(request.rank));
        let Some(offer) = offer else { return from_store() };
        if request.is_urgent {
            offer.standing.progress.urgency.note_waiting_peer();
        }
        let deadline = Instant::now() + WAIT_TIME;
        let answer = loop {
            let changed = offer.changed.notified();
            if let Some(answer) = answer_from_offer(&offer, wanted, MIN_BATCH_BYTES) {
                break Some(answer);
            }
            if timeout_at(deadline, changed).await.is_err() {
                break answer_from_offer(&offer, wanted, 1);
            }
        };
        match answer {
            // An archive leaves its place once it is unpacked.
            Some(PeerAnswer::Missing) => from_store(),
            Some(answer) => answer,
            None => PeerAnswer::NotYet,
        }
    }
}
