//! Fetches a file's ranges over several connections, lowest first, while a hasher follows the part that is whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use berth_store::Blob;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::peers::PeerRound;
use super::request::{Location, Reply};
use super::{Download, Tries, presigned};
use crate::error::Hint;
use crate::progress::per_second;
use crate::{FetchError, Result};

const MIN_RANGE: u64 = 4 << 20;
pub(super) const MAX_RANGE: u64 = 16 << 20;
/// The time over which a connection's rate is measured. One with under a quarter of the usual rate is given up.
const CRAWL_WINDOW: Duration = Duration::from_secs(2);

pub(super) struct Ranges {
    pub download: Arc<Download>,
    pub size: u64,
    /// The next byte of each unfinished range, by that range's end.
    pub missing: Mutex<BTreeMap<u64, u64>>,
    /// Whether what is written may be recorded, for a later download to take up. Bytes from peers may not if the file
    /// has no digest, since nothing would check them once the origin had sent the rest.
    pub may_record: bool,
    /// Tells the hasher that it has more to do.
    pub grew: Notify,
    /// How many bytes have been hashed.
    pub hashed: watch::Sender<u64>,
    /// The end of the part that was whole when this download began.
    pub resumed_up_to: u64,
    /// The usual rate of one connection, in bytes a second.
    usual_rate: AtomicU64,
}

/// A range that waits for a connection.
#[derive(Default, Clone, Copy)]
struct WorkLock {
    tries: Tries,
    wait: Duration,
}

impl Download {
    /// Downloads the file in parallel ranges, from `peers` or else from the origin. Returns `None` if the origin cannot
    /// serve them.
    pub(super) async fn in_ranges(self: &Arc<Self>, size: u64, peers: Option<&PeerRound<'_>>) -> Result<Option<Blob>> {
        self.forget_count();
        let gaps = self.resume(size)?;
        let starts = [0].into_iter().chain(gaps.iter().map(|gap| gap.end));
        let ends = gaps.iter().map(|gap| gap.start).chain([size]);
        starts.zip(ends).for_each(|(start, end)| self.count(start..end));
        let connections = u64::from(self.requester.cache.settings.connections.get());
        // Ranges shrink towards the end, so that the connections finish together and leave little to hash and sync.
        let step = |start: u64| ((size - start) / (2 * connections)).clamp(MIN_RANGE, MAX_RANGE);
        let mut missing = BTreeMap::new();
        for gap in gaps {
            let end = |start: u64| gap.end.min(start.saturating_add(step(start)));
            let starts =
                std::iter::successors(Some(gap.start), |start| Some(end(*start)).filter(|next| *next < gap.end));
            missing.extend(starts.map(|start| (end(start), start)));
        }
        let ranges = Arc::new(Ranges {
            download: self.clone(),
            size,
            resumed_up_to: missing.values().next().copied().unwrap_or(size),
            missing: Mutex::new(missing),
            hashed: watch::Sender::new(0),
            may_record: peers.is_none() || self.requester.remote.digest.is_some(),
            grew: Notify::new(),
            usual_rate: AtomicU64::new(0),
        });
        let mut tasks = JoinSet::new();
        let mut helpers = JoinSet::new();
        let done = CancellationToken::new();
        let fetching = async {
            let filling = async {
                match peers {
                    Some(peers) => peers.fetch(&ranges).await,
                    None => ranges.direct(&mut tasks, &mut helpers).await,
                }
            };
            let joined = tokio::try_join!(filling, ranges.hash());
            helpers.shutdown().await;
            tasks.shutdown().await;
            done.cancel();
            Ok(joined.map(|((), blob)| blob))
        };
        let (outcome, ()) = tokio::try_join!(fetching, ranges.keep_checkpointing(&done))?;
        match outcome {
            Err(error) if error.hint == Hint::NoRanges => Ok(None),
            Err(error) if self.is_resumable => ranges.checkpoint().and(Err(error)),
            other => other.map(Some),
        }
    }
}

type Finished = (u64, WorkLock, Arc<Location>, Result<()>);

impl Ranges {
    async fn direct(self: &Arc<Self>, tasks: &mut JoinSet<Finished>, helpers: &mut JoinSet<()>) -> Result<()> {
        let download = &self.download;
        let mut waiting: BTreeMap<u64, WorkLock> =
            self.missing.lock().keys().map(|end| (*end, WorkLock::default())).collect();
        let mut connections = usize::from(download.requester.cache.settings.connections.get());
        let mut renewals = Tries::default();
        // Ask even if nothing is missing: these bytes may have been fetched with someone else's credentials.
        let (mut location, mut whole) = self.locate(&mut renewals).await?;
        if matches!(*location, Location::Stable) && download.requester.may_be_presigned() {
            return presigned::fetch(self, whole, helpers).await;
        }
        loop {
            while tasks.len() < connections
                && let Some((end, turn)) = waiting.pop_first()
            {
                let this = self.clone();
                let location = location.clone();
                let whole = whole.take().filter(|_| self.position(end) == 0);
                tasks.spawn(async move {
                    this.give_way_to_hasher(this.position(end)).await;
                    let outcome = this.fetch(end, turn.wait, &location, whole).await;
                    (end, turn, location, outcome)
                });
            }
            drop(whole.take());
            let Some((end, mut turn, used, outcome)) = tasks.join_next().await.transpose()? else { return Ok(()) };
            turn.wait = Duration::ZERO;
            match outcome {
                Ok(()) if self.position(end) == end => continue,
                Ok(()) => {}
                // The first range to find the signed URL expired renews it for all.
                Err(error) if error.hint == Hint::Expired => {
                    if Arc::ptr_eq(&used, &location) {
                        tokio::time::sleep(renewals.after(error, download.counted.load(Relaxed))?).await;
                        (location, whole) = self.locate(&mut renewals).await?;
                    }
                }
                Err(error) => {
                    if error.hint == Hint::Silence {
                        connections = connections.div_ceil(2);
                    }
                    turn.wait = turn.tries.after(error, download.counted.load(Relaxed))?;
                }
            }
            waiting.insert(end, turn);
        }
    }

    async fn locate(&self, tries: &mut Tries) -> Result<(Arc<Location>, Option<Reply>)> {
        loop {
            match self.download.requester.locate().await {
                Ok((location, whole)) => return Ok((Arc::new(location), whole)),
                Err(error) => tokio::time::sleep(tries.after(error, self.download.counted.load(Relaxed))?).await,
            }
        }
    }

    /// The end of the first unfinished range, and its next byte.
    pub fn first_missing(&self) -> Option<(u64, u64)> {
        self.missing.lock().first_key_value().map(|(end, start)| (*end, *start))
    }

    pub fn position(&self, end: u64) -> u64 {
        self.missing.lock().get(&end).copied().unwrap_or(end)
    }

    /// Downloads the range that ends at `end`. If it is very slow, this returns early with no error, so that a fresh
    /// connection gets the rest.
    pub async fn fetch(&self, end: u64, wait: Duration, location: &Location, whole: Option<Reply>) -> Result<()> {
        let requester = &self.download.requester;
        let start = self.position(end);
        let mut reply = match whole {
            Some(whole) => whole,
            None => {
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                requester.range(location, start..end, self.size).await?
            }
        };
        let began = Instant::now();
        let mut position = start;
        let mut window = (began, start);
        while position < end {
            let chunk =
                requester.chunk(&mut reply).await?.ok_or_else(|| FetchError::down("the server's reply ended early"))?;
            let wanted = chunk.get(..usize::try_from(end - position).unwrap_or(usize::MAX)).unwrap_or(&chunk);
            self.download.write(wanted, position)?;
            position += wanted.len() as u64;
            self.advance(end, position);
            if position < end && !reply.is_limited() && window.0.elapsed() > CRAWL_WINDOW {
                let rate = per_second(position - window.1, window.0.elapsed());
                let usual = self.usual_rate.load(Relaxed);
                if rate < usual / 4 {
                    // Lower the usual rate, so that connections soon stop being given up if the whole line has slowed.
                    self.usual_rate.store(usual / 2, Relaxed);
                    return Ok(());
                }
                window = (Instant::now(), position);
            }
        }
        self.usual_rate.store(per_second(end - start, began.elapsed()), Relaxed);
        Ok(())
    }

    pub fn advance(&self, end: u64, position: u64) {
        let mut missing = self.missing.lock();
        let was_first = missing.keys().next() == Some(&end);
        _ = if position == end { missing.remove(&end) } else { missing.insert(end, position) };
        if was_first {
            self.grew.notify_one();
        }
    }
}
