//! Shares files with a fleet's other nodes, its *peers*.
//!
//! Each download of a resource has a *rank*: its place in the order in which the fleet's downloads began. It takes bytes
//! from peers that have a file whole, or whose download has a lower rank, and goes to the origin only if there is none.
//!
//! Invariants: no download waits for one of a higher rank, so no two wait for each other; a peer is asked only after the
//! origin has handed this download a byte of the file; a file's key never leaves the node.

mod offers;
mod sharing;
mod spans;
mod swarm;
pub mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use berth_net::{NetError, Request, Response, Url};

pub(crate) use self::offers::Offer;
pub use self::sharing::{PeerAnswer, Sharing};
pub(crate) use self::swarm::{Candidate, FAILURE_PAUSE, Swarm};

/// Another node, which has answered at its port.
#[async_trait]
pub trait Peer: Send + Sync {
    /// What the fleet calls it.
    fn name(&self) -> &str;
    /// The rank of its download, or 0 if it has the files already.
    fn rank(&self) -> u64;
    /// Its `cache.max-rate`, in bytes a second.
    fn max_rate(&self) -> Option<u64>;
    /// What tells it from every other peer, and from its own next start.
    fn identity(&self) -> &str;
    fn url(&self) -> &Url;
    /// Sends a request as a member of the fleet.
    async fn send(&self, request: Request) -> Result<Response, NetError>;
}

/// Finds peers. A failure is not an error, since the origin is still there.
#[async_trait]
pub trait PeerDirectory: Send + Sync {
    /// Tells the fleet that this node begins the download called `topic`, and gives its rank.
    async fn announce(&self, topic: &str) -> Option<u64>;
    /// Some of the peers that began that download before the one with this rank, the latest first.
    async fn earlier(&self, topic: &str, rank: u64) -> Vec<Arc<dyn Peer>>;
    /// Asks every node for these files, on behalf of the download with this rank.
    async fn search(&self, file_ids: &[String], rank: u64) -> Vec<Arc<dyn Peer>>;
}
