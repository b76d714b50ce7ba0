//! Finds peers through the fleet's NATS servers, and answers the searches of others.
//!
//! It has a connection of its own, so a node shares from its start, and also while it takes no work.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_cache::peers::{Peer, PeerDirectory, Sharing};
use berth_config::NatsSettings;
use berth_fleet::{FileSearch, Fleet, Holder, PeerContact};
use berth_job::{Code, Diagnostic};
use berth_net::Fingerprint;
use berth_runner::Node;
use berth_store::Store;
use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::remote::RemotePeer;

/// How long a download waits for NATS before it goes to the origin.
const NATS_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(2);
/// How long a peer that did not answer is left alone, so that not every download waits for it.
const ABSENT_TIME: Duration = Duration::from_secs(60);
/// The most of a search's answers that are tried.
const MAX_GREETED: usize = 32;

pub(crate) struct FleetDirectory {
    url: String,
    settings: NatsSettings,
    store: Arc<Store>,
    contact: PeerContact,
    fleet: OnceCell<Fleet>,
    /// When each of the peers that did not answer was tried.
    absent: Mutex<HashMap<Fingerprint, Instant>>,
}

impl FleetDirectory {
    pub fn new(node: &Node, url: &str, contact: PeerContact) -> Self {
        Self {
            url: url.into(),
            settings: node.config.nats.clone(),
            store: node.store.clone(),
            contact,
            fleet: OnceCell::new(),
            absent: Mutex::default(),
        }
    }

    async fn fleet(&self) -> Result<&Fleet, Diagnostic> {
        self.fleet.get_or_try_init(|| Fleet::connect(&self.url, &self.settings, Some(&self.store))).await
    }

    /// Answers searches for as long as the process lives. The work loop tells of a server that cannot be used.
    pub async fn answer_searches(self: Arc<Self>, sharing: Arc<Sharing>) {
        loop {
            if let Ok(fleet) = self.fleet().await
                && let Ok(mut searches) = fleet.searches().await
            {
                while let Some(request) = searches.next().await {
                    let find = |FileSearch { file_ids, rank }| {
                        Some(Holder { rank: sharing.rank_for(&file_ids, rank)?, contact: self.contact.clone() })
                    };
                    fleet.answer_search(self.store.node_id(), request, find).await;
                }
            }
            tokio::time::sleep(RECONNECT_INTERVAL).await;
        }
    }

    /// Makes a call to NATS, and says so if the download has to do without it.
    async fn call<T>(&self, call: impl Future<Output = Result<T, Diagnostic>>) -> Option<T> {
        let late = |_| Diagnostic::new(Code::Unreachable, "NATS does not answer");
        let outcome = tokio::time::timeout(NATS_TIMEOUT, call).await.map_err(late).flatten();
        outcome.inspect_err(|cause| tracing::warn!("a download goes on without peers: {}", cause.message)).ok()
    }

    /// The holders that answer at their ports, in the same order.
    async fn greet(&self, mut holders: Vec<Holder>) -> Vec<Arc<dyn Peer>> {
        let mut passed_over = {
            let mut absent = self.absent.lock();
            absent.retain(|_, tried_at| tried_at.elapsed() < ABSENT_TIME);
            HashSet::<Fingerprint>::from_iter(absent.keys().copied().chain([self.contact.fingerprint]))
        };
        holders.retain(|holder| passed_over.insert(holder.contact.fingerprint));
        holders.truncate(MAX_GREETED);
        let greet = async |holder: &Holder| match RemotePeer::greet(holder, self.settings.rate_limit.as_ref()).await {
            Ok(peer) => Some(Arc::new(peer) as Arc<dyn Peer>),
            Err(cause) => {
                tracing::info!(peer = holder.contact.name, "a peer cannot be reached: {cause}");
                self.absent.lock().insert(holder.contact.fingerprint, Instant::now());
                None
            }
        };
        join_all(holders.iter().map(greet)).await.into_iter().flatten().collect()
    }
}

#[async_trait]
impl PeerDirectory for FleetDirectory {
    async fn announce(&self, topic: &str) -> Option<u64> {
        self.call(async { self.fleet().await?.announce_download(topic, &self.contact).await }).await
    }

    async fn earlier(&self, topic: &str, rank: u64) -> Vec<Arc<dyn Peer>> {
        let holders = self.call(async { self.fleet().await?.earlier_downloads(topic, rank).await }).await;
        self.greet(holders.unwrap_or_default()).await
    }

    async fn search(&self, file_ids: &[String], rank: u64) -> Vec<Arc<dyn Peer>> {
        let search = FileSearch { file_ids: file_ids.into(), rank };
        let holders = self.call(async { self.fleet().await?.search_files(self.store.node_id(), &search).await }).await;
        self.greet(holders.unwrap_or_default()).await
    }
}
