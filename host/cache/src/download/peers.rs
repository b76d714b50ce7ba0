//! Fetches a file's ranges from peers.
//!
//! Invariant: a file that has bytes from a peer is kept only if it has the origin's digest, or else the SHA-256 that the
//! earliest peer gives for it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_net::{Direction, NetError, Request, Response};
use berth_store::Blob;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Download;
use super::ranged::Ranges;
use crate::error::Hint;
use crate::peers::wire::{self, PeerRequest};
use crate::peers::{Candidate, FAILURE_PAUSE, Swarm};
use crate::{FetchError, FetchErrorKind, Result};

/// How many peers a file is taken from at once.
const MAX_SUPPLIERS: usize = 3;
/// The most requests to peers for one file.
const MAX_CONNECTIONS: usize = 8;
/// How often a file is tried from peers when it turns out wrong.
const MAX_ROUNDS: usize = 3;
/// The least time between requests that bring nothing. A sound peer takes longer than this by itself.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// One try at getting a file from peers.
pub(super) struct PeerRound<'a> {
    download: &'a Download,
    swarm: &'a Swarm,
    key: &'a str,
    max_suppliers: usize,
    /// The identities of the peers that do not have the file.
    lacking: Mutex<HashSet<String>>,
    /// The peers that have sent bytes, by identity, each with whether it said that it had checked them.
    suppliers: Mutex<HashMap<String, (Arc<Candidate>, bool)>>,
}

/// Why a request to a peer brought less than was asked.
enum Shortfall {
    NotYet,
    Lacking,
    Failed(String),
    GivenUp(&'static str),
    /// The fault is this node's, such as a full disk.
    Own(FetchError),
}

fn no_peers() -> FetchError {
    FetchError { hint: Hint::NoPeers, ..FetchError::refused("no peer has it") }
}

impl Download {
    /// Gets the file from peers. `None` if it has to come from the origin.
    pub(super) async fn via_peers(self: &Arc<Self>) -> Result<Option<Blob>> {
        let Some(((swarm, offer), size)) = self.shared.as_ref().zip(self.requester.remote.size) else {
            return Ok(None);
        };
        // A presigned URL may have expired by the time that a peer fails, and then nobody could finish the file.
        if self.requester.may_be_presigned() || swarm.candidates(|_| true).await.is_empty() {
            return Ok(None);
        }
        self.requester.prove_access().await?;
        for number in 0..MAX_ROUNDS {
            let round = PeerRound {
                download: self,
                swarm,
                key: &offer.key,
                // With one supplier it is clear whose fault a wrong file is.
                max_suppliers: if number == 0 { MAX_SUPPLIERS } else { 1 },
                lacking: Mutex::default(),
                suppliers: Mutex::default(),
            };
            let checked =
                async { round.confirm(self.in_ranges(size, Some(&round)).await?.ok_or_else(no_peers)?).await };
            match checked.await {
                Ok(blob) => return Ok(Some(blob)),
                Err(error) if error.hint == Hint::NoPeers => break,
                Err(error) if error.kind == FetchErrorKind::Corrupt => {
                    self.start_over()?;
                    round.blame(number > 0);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl PeerRound<'_> {
    async fn candidates(&self) -> Result<Vec<Arc<Candidate>>> {
        let found = self.swarm.candidates(|it| !self.lacking.lock().contains(it.peer.identity())).await;
        if found.is_empty() { Err(no_peers()) } else { Ok(found) }
    }

    /// Gives up the peer that sent a wrong file, if only one took part. One that was still downloading may have been
    /// lied to itself, and gets a second chance.
    fn blame(&self, is_repeated: bool) {
        if let [(only, was_whole)] = Vec::from_iter(self.suppliers.lock().values())[..]
            && (*was_whole || is_repeated)
        {
            only.give_up("it sent wrong bytes");
        }
    }

    /// Fetches all that is missing, lowest first.
    pub async fn fetch(&self, ranges: &Ranges) -> Result<()> {
        let ends = Vec::from_iter(ranges.missing.lock().keys().copied());
        let connections = usize::from(self.download.requester.cache.settings.connections.get()).min(MAX_CONNECTIONS);
        stream::iter(ends).map(Ok).try_for_each_concurrent(connections, |end| self.fetch_range(ranges, end)).await
    }

    async fn fetch_range(&self, ranges: &Ranges, end: u64) -> Result<()> {
        // The peers that have kept this range waiting go to the back, so that a slow one holds nothing up.
        let mut waits = HashMap::<String, u32>::new();
        ranges.give_way_to_hasher(ranges.position(end)).await;
        while ranges.position(end) < end {
            let mut candidates = self.candidates().await?;
            candidates.truncate(self.max_suppliers);
            let load = |it: &&Arc<Candidate>| (waits.get(it.peer.identity()).copied(), it.requests.load(Relaxed));
            let candidate = candidates.iter().min_by_key(load).ok_or_else(no_peers)?;
            let began = Instant::now();
            candidate.requests.fetch_add(1, Relaxed);
            let outcome = self.fetch_from(candidate, ranges, end).await;
            candidate.requests.fetch_sub(1, Relaxed);
            if let Err(shortfall) = outcome {
                *waits.entry(candidate.peer.identity().into()).or_default() += 1;
                self.note(candidate, shortfall, began).await?;
            }
        }
        Ok(())
    }

    async fn note(&self, candidate: &Candidate, shortfall: Shortfall, began: Instant) -> Result<()> {
        match shortfall {
            Shortfall::NotYet => sleep_until(began + MIN_PAUSE).await,
            Shortfall::Lacking => drop(self.lacking.lock().insert(candidate.peer.identity().into())),
            Shortfall::Failed(cause) => {
                candidate.note_failure(&cause);
                tokio::time::sleep(FAILURE_PAUSE).await;
            }
            Shortfall::GivenUp(reason) => candidate.give_up(reason),
            Shortfall::Own(error) => return Err(error),
        }
        Ok(())
    }

    async fn unless_silent<T>(&self, step: impl Future<Output = Result<T, NetError>>) -> Result<T, Shortfall> {
        let outcome = tokio::time::timeout(self.swarm.silence_timeout(), step).await;
        let value = outcome.map_err(|_| Shortfall::GivenUp("it has gone silent"))?;
        let value = value.map_err(|cause| Shortfall::Failed(cause.to_string()))?;
        if self.swarm.give_up_if_stalled() { Err(Shortfall::NotYet) } else { Ok(value) }
    }

    /// Asks for a range or for the digest, and gives the reply if it has that.
    async fn ask(&self, candidate: &Candidate, range: Option<Range<u64>>) -> Result<Response, Shortfall> {
        let expected = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let asked = PeerRequest {
            file_id: wire::file_id(self.key),
            proof: wire::proof(self.key, candidate.peer.identity()),
            rank: self.swarm.rank_towards(&*candidate.peer),
            is_urgent: self.download.progress.urgency.is_urgent(),
            range,
        };
        let url = berth_net::origin(candidate.peer.url()) + &asked.path();
        let send = async { candidate.peer.send(Request::parse("GET", &url, &asked.headers(), Vec::new())?).await };
        let response = self.unless_silent(send).await?;
        match response.status() {
            status if status == expected => Ok(response),
            StatusCode::ACCEPTED => Err(Shortfall::NotYet),
            StatusCode::NOT_FOUND => Err(Shortfall::Lacking),
            status => Err(Shortfall::Failed(format!("it answers {status}"))),
        }
    }

    /// Fetches as much of the range that ends at `end` as the peer has.
    async fn fetch_from(&self, candidate: &Arc<Candidate>, ranges: &Ranges, end: u64) -> Result<(), Shortfall> {
        let mut position = ranges.position(end);
        let mut response = self.ask(candidate, Some(position..end)).await?;
        let served = match response.header("content-range").and_then(wire::parse_content_range) {
            // The origin may have served it in another form than it lists.
            Some((_, size)) if size != ranges.size => return Err(Shortfall::Lacking),
            Some((served, _)) if served.start == position && served.end <= end => served,
            _ => return Err(Shortfall::GivenUp("it sent another range than was asked for")),
        };
        let was_whole = response.header(wire::WHOLE).is_some();
        self.suppliers.lock().entry(candidate.peer.identity().into()).or_insert((candidate.clone(), was_whole));
        let rate_limit = response.take_rate_limit();
        let progress = &self.download.progress;
        while let Some(chunk) = self.unless_silent(response.chunk()).await? {
            if chunk.len() as u64 > served.end - position {
                return Err(Shortfall::GivenUp("it sent more than was asked for"));
            }
            if let Some(limit) = &rate_limit {
                limit.take_when(Direction::In, chunk.len(), || progress.urgency.is_urgent()).await;
            }
            self.download.write(&chunk, position).map_err(Shortfall::Own)?;
            progress.from_peers.fetch_add(chunk.len() as u64, Relaxed);
            position += chunk.len() as u64;
            ranges.advance(end, position);
        }
        if position < served.end {
            return Err(Shortfall::Failed("its reply ended early".into()));
        }
        candidate.note_success();
        Ok(())
    }

    /// Checks a file that the origin gives no digest for. The earliest peer is asked, since it is nearest to the origin,
    /// so one that only passes bytes on cannot vouch for them.
    async fn confirm(&self, blob: Blob) -> Result<Blob> {
        while self.download.requester.remote.digest.is_none() {
            let candidates = self.candidates().await?;
            let earliest = candidates.iter().min_by_key(|it| it.peer.rank()).ok_or_else(no_peers)?;
            let began = Instant::now();
            match self.ask(earliest, None).await {
                Ok(response) if response.header(wire::SHA256) == Some(&blob.sha256) => break,
                Ok(_) => return Err(FetchError::new(FetchErrorKind::Corrupt, "it is not what the fleet has")),
                Err(shortfall) => self.note(earliest, shortfall, began).await?,
            }
        }
        Ok(blob)
    }
}
