//! Takes jobs into the queue.

use std::time::Duration;

use berth_job::document::MOST_BYTES;
use berth_job::history::What;
use berth_job::logistics::Logistics;
use berth_job::state::{FlowState, OpState, Status};
use berth_job::units::now_ms;
use berth_store::{Defined, NewJob, Stage, StoreError, create_private_dir};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Daemon;
use crate::{Job, Node, NodeError, Purpose, Verdict, random_text};

const ID_LENGTH: usize = 32;
const MOST_SOURCE_BYTES: usize = 500;

#[derive(Default)]
pub struct Submission {
    /// With one, submitting again after a lost reply makes no second job.
    pub id: Option<String>,
    /// The file or URL that it came from, without credentials.
    pub source: String,
    /// A public key in base58. `None` is the node's.
    pub owner: Option<String>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error("the job definition is not valid")]
    Invalid(Verdict),
    /// It is wrong, or can never run here.
    #[error("{0}")]
    Refused(String),
    #[error("the queue is full, with {0} jobs\nhelp: try later, or raise `serve.queue` in berth.toml")]
    Full(usize),
    #[error("the job takes no definition now")]
    NotAwaited,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<NodeError> for SubmitError {
    fn from(error: NodeError) -> Self {
        if let NodeError::Store(error) = error { Self::Store(error) } else { Self::Refused(error.to_string()) }
    }
}

/// What is stored encrypted.
#[derive(Serialize, Deserialize)]
pub(super) struct Content {
    pub definition: Value,
    /// Those of the definition that was submitted, which may be only a stub.
    pub logistics: Logistics,
    pub fail_fast: bool,
    /// What private URLs are derived from.
    pub secret: String,
}

impl Content {
    /// A stub may have given way to the real definition since.
    fn was_submitted_as(&self, other: &Self) -> bool {
        self.logistics == other.logistics && (self.logistics.send.is_some() || self.definition == other.definition)
    }
}

impl Node {
    pub(super) fn content_of(&self, job: &str) -> Result<Content, NodeError> {
        serde_json::from_str(&self.store.order_content(job)?)
            .map_err(|_| NodeError::Refused("the job's stored definition is damaged".into()))
    }

    async fn vet(&self, source: &str, definition: &[u8]) -> Result<(Job, Verdict), SubmitError> {
        let (job, verdict) = Verdict::on(source, definition, &self.stock.plugins, Purpose::Queue).await;
        let Some(job) = job else { return Err(SubmitError::Invalid(verdict)) };
        // It is stored as JSON, and read again under a file's limits when its turn comes.
        if job.document.to_string().len() > MOST_BYTES {
            return Err(SubmitError::Refused(format!(
                "as JSON the definition is larger than the limit of {} MiB\n\
                 help: keep data out of the definition: put it in an image or a resource",
                MOST_BYTES >> 20
            )));
        }
        self.claim_gpus(&job.gpu_demands(), job.definition.requirements).await?;
        Ok((job, verdict))
    }
}

pub fn is_job_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z'))
}

fn objection(Submission { id, owner, source, .. }: &Submission) -> Option<&'static str> {
    let is_key = |owner: &String| owner.len() <= 44 && bs58::decode(owner).into_vec().is_ok_and(|key| key.len() == 32);
    if !id.as_deref().is_none_or(is_job_id) {
        Some("`id` is not 32 digits and lower-case letters")
    } else if !owner.as_ref().is_none_or(is_key) {
        Some("the owner is not an address\nhelp: give an Ed25519 public key in base58, as a Solana wallet shows it")
    } else {
        (source.len() > MOST_SOURCE_BYTES).then_some("`source` is longer than 500 bytes")
    }
}

impl Daemon {
    /// Gives the job's id, and its warnings. The job is on the disk by then.
    pub async fn submit(&self, submission: Submission, definition: &[u8]) -> Result<(String, Verdict), SubmitError> {
        objection(&submission).map_or(Ok(()), |objection| Err(SubmitError::Refused(objection.into())))?;
        let (node, Submission { id, source, owner, timeout, fail_fast }) = (self.node(), submission);
        let (job, verdict) = node.vet(&source, definition).await?;
        let (id, owner) =
            (id.map_or_else(|| random_text(ID_LENGTH, 36), Ok)?, owner.unwrap_or_else(|| node.key.address()));
        let queued = node.store.count_orders(Stage::Queued)?;
        if queued >= node.config.serve.queue && node.store.order(&id)?.is_none() {
            return Err(SubmitError::Full(queued));
        }
        let flow = FlowState { status: Status::Init, ..FlowState::started(id.clone(), now_ms()) };
        let Job { definition, document, .. } = job;
        let ops: Vec<OpState> =
            definition.ops.iter().filter(|_| definition.logistics.send.is_none()).map(OpState::waiting).collect();
        let content =
            Content { definition: document, logistics: definition.logistics, fail_fast, secret: random_text(32, 36)? };
        let defined = Defined { content: &serde_json::json!(content).to_string(), ssh_keys: &definition.ssh_keys };
        let timeout =
            timeout.filter(|it| !it.is_zero()).map(|it| u64::try_from(it.as_millis()).unwrap_or(u64::MAX).min(1 << 52));
        let new = NewJob { flow: &flow, ops: &ops, source: &source, engine: "", plugins: &[] };
        if tokio::task::block_in_place(|| node.store.enqueue(&new, &owner, timeout, &defined))? {
            if create_private_dir(&node.home.job(&id)).is_ok() {
                node.history_of(&id).mark(None, What::Queued, "");
            }
            self.roster.send_replace(());
            self.wake.notify_one();
        } else if node.store.order(&id)?.is_none_or(|order| order.owner != owner)
            || !node.content_of(&id)?.was_submitted_as(&content)
        {
            return Err(SubmitError::Refused("another job has that id".into()));
        }
        Ok((id, verdict))
    }

    /// Gives a confidential job its real definition.
    pub async fn define(&self, id: &str, definition: &[u8]) -> Result<(), SubmitError> {
        let (node, live) = (self.node(), self.live(id).ok_or(SubmitError::NotAwaited)?);
        node.store.order(id)?.filter(|order| order.stage == Stage::Awaiting).ok_or(SubmitError::NotAwaited)?;
        let (Job { definition, document, .. }, _) = node.vet("the definition", definition).await?;
        let content = serde_json::json!(Content { definition: document, ..node.content_of(id)? }).to_string();
        let ops: Vec<OpState> = definition.ops.iter().map(OpState::waiting).collect();
        // Under this lock a job that has run out of time does not end meanwhile.
        let _turn = crate::locked(&self.live);
        let flow = node.store.job(id)?.map(|record| record.flow).filter(|flow| flow.outcome.is_none());
        let flow = FlowState { status: Status::Running, ..flow.ok_or(SubmitError::NotAwaited)? };
        if !node.store.define_order(&flow, &ops, &Defined { content: &content, ssh_keys: &definition.ssh_keys })? {
            return Err(SubmitError::NotAwaited);
        }
        live.awaits_definition.store(false, std::sync::atomic::Ordering::SeqCst);
        live.defined.notify_one();
        Ok(())
    }

    /// `None` while the job awaits it.
    pub fn definition(&self, id: &str) -> Result<Option<Value>, NodeError> {
        let node = self.node();
        let content = node.store.order(id)?.map(|_| node.content_of(id)).transpose()?;
        let is_real =
            |content: &Content| content.logistics.send.is_none() || node.store.ops(id).is_ok_and(|ops| !ops.is_empty());
        Ok(content.filter(is_real).map(|content| content.definition))
    }
}
