//! What the work loop needs from a coordinator or a queue.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_node::doctor::{Report, Scope};
use berth_node::{Node, NodeError};
use berth_store::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::attempt::Attempt;
use crate::{Result, Status};

#[derive(Debug, Clone, thiserror::Error)]
pub enum SourceError {
    /// Worth another try. Says nothing about whether a request took effect.
    #[error("{0}")]
    Unreachable(String),
    #[error("the lease is lost")]
    Lost,
    /// This request would fail again.
    #[error("{0}")]
    Rejected(String),
    /// Nothing can be done there until the operator acts.
    #[error("{message}")]
    Denied { message: String, help: String },
}

impl SourceError {
    pub(crate) fn denied(message: impl ToString, help: impl ToString) -> Self {
        Self::Denied { message: message.to_string(), help: help.to_string() }
    }
}

impl From<StoreError> for SourceError {
    fn from(error: StoreError) -> Self {
        Self::denied(&error, error.help())
    }
}

impl From<NodeError> for SourceError {
    fn from(error: NodeError) -> Self {
        Self::Rejected(error.to_string())
    }
}

impl From<std::io::Error> for SourceError {
    fn from(cause: std::io::Error) -> Self {
        Self::Rejected(format!("the node cannot use its own files: {cause}"))
    }
}

/// The node, and what the doctor last said of it.
pub struct Station {
    pub node: Arc<Node>,
    pub report: Arc<Report>,
}

/// A lease on one piece of work. What is serialized of it is stored in the clear, and is enough to answer for it.
pub trait Ticket: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The id of its job on this node.
    fn job(&self) -> &str;
    /// What its source calls it.
    fn label(&self) -> String;
    fn attempt(&self) -> u32;
    /// The time between renewals.
    fn renewal(&self) -> Duration;
    /// How many it takes at least.
    fn gpus(&self) -> u64;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Accepted,
    /// The source has the failure as the work's result.
    FailedForGood(String),
    /// The source may hand the work out again.
    Failed(String),
    /// The source did not want the result, which says nothing of this node.
    Declined(String),
    Lost,
    HandedBack,
    /// The source has not answered, so the next start asks again.
    Kept,
}

#[async_trait]
pub trait Source: Send + Sync + 'static {
    type Ticket: Ticket;
    type Outcome: Serialize + DeserializeOwned + Send + Sync;
    const SCOPE: Scope<'static>;

    /// Its address, without credentials.
    fn name(&self) -> &str;
    /// The node's heartbeat, which also joins if that is needed. Gives what the source calls the node.
    async fn announce(&self, station: &Station, status: &Status) -> Result<String>;
    async fn claim(&self, station: &Station, status: &Status) -> Result<Option<Self::Ticket>>;
    /// Ends when there may be something to claim.
    async fn news(&self) {
        std::future::pending().await
    }
    async fn renew(&self, ticket: &Self::Ticket) -> Result<()>;
    /// Ends soon after the attempt's control has been told to stop.
    async fn perform(&self, ticket: &Self::Ticket, attempt: &Attempt) -> Self::Outcome;
    /// It may be called again, by this process or a later one, until it has given an ending.
    async fn deliver(&self, ticket: &Self::Ticket, outcome: &Self::Outcome, attempt: &Attempt) -> Result<Ending>;
    /// For work that has no outcome. `has_crashed` if that is because an earlier process died.
    async fn hand_back(&self, ticket: &Self::Ticket, has_crashed: bool, attempt: &Attempt) -> Result<()>;
    async fn leave(&self) {}
}
