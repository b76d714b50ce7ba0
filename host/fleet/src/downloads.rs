//! Who downloads what. The order of one stream decides which node goes to the origin, so nothing has to be elected.
//!
//! Invariant: a node's messages for one download do not grow with the fleet, but for a search, which is made only by a
//! node that has no peer left to ask.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::Stream;
use async_nats::{Message, Subscriber};
use berth_net::Fingerprint;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{Fleet, Result, encode, streams};

const SEARCH_SUBJECT: &str = "berth.search";
/// How long a search waits for the nodes that have not answered.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
/// How many times the stream is read to find earlier downloads.
const MAX_PROBES: usize = 5;
/// The most nodes that fetch ahead for one job. Any other gets the files from them.
const MAX_FETCHING_AHEAD: usize = 4;

/// How to reach a node's port. It has no `Debug`, since the token lets its holder in.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerContact {
    pub name: String,
    pub addresses: Vec<SocketAddr>,
    pub fingerprint: Fingerprint,
    pub token: String,
    /// The node's `cache.max-rate`, in bytes a second.
    pub max_rate: Option<u64>,
}

/// A node that has files or is getting them, with the rank of its download.
#[derive(Serialize, Deserialize)]
pub struct Holder {
    pub rank: u64,
    pub contact: PeerContact,
}

/// The question that goes to every node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSearch {
    pub file_ids: Vec<String>,
    /// The rank of the asker's download.
    pub rank: u64,
}

/// A node's answer. Each gives one, so that a search that finds nothing need not wait for its timeout.
#[derive(Serialize, Deserialize)]
struct SearchAnswer {
    node: String,
    holder: Option<Holder>,
}

fn subject(topic: &str) -> String {
    format!("berth.download.{topic}")
}

impl Fleet {
    async fn download_stream(&self) -> Result<&Stream> {
        let open = || streams::open_downloads(&self.context, &self.settings);
        self.downloads.get_or_try_init(open).await.map_err(|cause| self.trouble(cause))
    }

    /// Stores a message, and gives its place in the stream. `None` if it had to be its subject's first, and is not.
    async fn record_download(&self, topic: &str, message: PublishMessage) -> Result<Option<u64>> {
        self.download_stream().await?;
        let publish = async || self.context.send_publish(subject(topic), message.clone()).await?.await;
        let mut stored = publish().await;
        // The server may have come back without its store.
        if stored.as_ref().is_err_and(|error| error.kind() == PublishErrorKind::StreamNotFound) {
            streams::open_downloads(&self.context, &self.settings).await.map_err(|cause| self.trouble(cause))?;
            stored = publish().await;
        }
        match stored {
            Ok(receipt) => Ok(Some(receipt.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            Err(error) => Err(self.trouble(error)),
        }
    }

    /// Says that a node begins a download, and gives its rank.
    pub async fn announce_download(&self, topic: &str, contact: &PeerContact) -> Result<u64> {
        let message = PublishMessage::build().payload(encode(contact).into());
        Ok(self.record_download(topic, message).await?.unwrap_or_default())
    }

    /// Some of the nodes that began a download before the one with this rank, the latest first.
    ///
    /// Those are the first, and what a binary search for the one just before meets. So each node is the first choice of
    /// only a few others.
    pub async fn earlier_downloads(&self, topic: &str, rank: u64) -> Result<Vec<Holder>> {
        let stream = self.download_stream().await?;
        let mut earlier = Vec::new();
        let mut unread = 1..rank;
        for probe in 0..MAX_PROBES {
            if unread.is_empty() {
                break;
            }
            let from = if probe == 0 { unread.start } else { unread.start.midpoint(unread.end) };
            match self.found(stream.get_first_raw_message_by_subject(subject(topic), from).await)? {
                Some(found) if found.sequence < unread.end => {
                    unread.start = found.sequence + 1;
                    let contact = serde_json::from_slice(&found.payload).ok();
                    earlier.extend(contact.map(|contact| Holder { rank: found.sequence, contact }));
                }
                _ => unread.end = from,
            }
        }
        earlier.reverse();
        Ok(earlier)
    }

    /// Asks every node for files, and gives those that have any. `own_id` is the asking node's.
    pub async fn search_files(&self, own_id: &str, search: &FileSearch) -> Result<Vec<Holder>> {
        let inbox = self.client.new_inbox();
        let mut answers = self.client.subscribe(inbox.clone()).await.map_err(|cause| self.trouble(cause))?;
        let asked = self.client.publish_with_reply(SEARCH_SUBJECT, inbox, encode(search).into()).await;
        asked.map_err(|cause| self.trouble(cause))?;
        let members = self.members().await?.into_iter().filter(|member| member.shares_files && member.id != own_id);
        let mut silent: HashSet<String> = members.map(|member| member.id).collect();
        let mut holders = Vec::new();
        let deadline = tokio::time::Instant::now() + SEARCH_TIMEOUT;
        loop {
            // A node that has only just started answers too, though it is not listed yet.
            let until = if silent.is_empty() { tokio::time::Instant::now() } else { deadline };
            let Ok(Some(message)) = tokio::time::timeout_at(until, answers.next()).await else { return Ok(holders) };
            if let Ok(SearchAnswer { node, holder }) = serde_json::from_slice(&message.payload) {
                silent.remove(&node);
                holders.extend(holder);
            }
        }
    }

    pub async fn searches(&self) -> Result<Subscriber> {
        self.client.subscribe(SEARCH_SUBJECT).await.map_err(|cause| self.trouble(cause))
    }

    /// Answers a search as the node whose id is `node`.
    pub async fn answer_search(&self, node: &str, request: Message, find: impl FnOnce(FileSearch) -> Option<Holder>) {
        if let Some((reply, search)) = request.reply.zip(serde_json::from_slice(&request.payload).ok()) {
            let answer = SearchAnswer { node: node.into(), holder: find(search) };
            self.client.publish(reply, encode(&answer).into()).await.ok();
        }
    }

    /// Whether this node is one of the few that are to fetch ahead for a queued job.
    pub async fn may_fetch_ahead(&self, job: &str) -> Result<bool> {
        for turn in 0..MAX_FETCHING_AHEAD {
            let first = PublishMessage::build().expected_last_subject_sequence(0);
            if self.record_download(&format!("{job}-{turn}"), first).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
