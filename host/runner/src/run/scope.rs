//! What each part of a running job needs in order to act for it.

use std::sync::Arc;

use super::background::Background;
use crate::{EngineRetry, Events, Node};

#[derive(Clone)]
pub(super) struct JobScope {
    /// The job's id.
    pub id: String,
    pub node: Arc<Node>,
    pub events: Events,
    pub retry: EngineRetry,
    pub background: Background,
}
