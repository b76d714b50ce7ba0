//! Sends what a task has left, and then the word on how it went.

use std::io::Cursor;
use std::sync::atomic::Ordering;

use berth_files::Folder;
use berth_runner::Node;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::checkpoints::Writer;
use super::coordinator::{Coordinator, with_retries};
use super::folder::{outputs, work_folder};
use super::lease::{Lease, refuse};
use super::logs;
use super::task::Outcome;
use crate::SourceError;
use crate::error::Result;
use crate::source::{Attempt, JobSource, Settlement};

const UPLOADS_AT_ONCE: usize = 4;

impl Coordinator {
    pub(super) async fn answer_for(&self, lease: &Lease, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        let (sha256, evidence) = match outcome {
            Outcome::Failed(reason) => {
                return self.fail(lease, reason, attempt).await.map(|()| Settlement::Failed(reason.clone()));
            }
            Outcome::Done { metrics_sha256, evidence } => (metrics_sha256, evidence),
        };
        // The lease is also gone if an earlier try was accepted, which asking again tells.
        let is_held = !attempt.lost.is_cancelled();
        let commit = json!({"output_sha256": sha256, "evidence": evidence});
        let reply = self.api.post(&["attempts", &lease.id, "complete"], Some(&commit)).await?;
        let detail = reply.detail();
        let is_known = reply.status != 404;
        match is_known.then(|| reply.under_lease()).transpose()? {
            Some(verdict) if verdict.get("accepted") == Some(&Value::Bool(true)) => Ok(Settlement::Accepted),
            Some(_) if is_held => Ok(Settlement::Declined(detail)),
            _ => Ok(Settlement::Lost(Self::LOST)),
        }
    }

    /// Reports a task's failure. The checkpoint and the logs go first, since the lease ends with the call.
    pub(super) async fn fail(&self, lease: &Lease, reason: &str, attempt: &Attempt) -> Result<()> {
        let remains = async {
            self.renew(lease).await?;
            let relayed = self.relay_checkpoint(lease, &work_folder(&attempt.node, lease), Writer::Gone).await;
            relayed.and(self.send_logs(lease, &attempt.node).await)
        };
        match attempt.lost.run_until_cancelled(remains).await.unwrap_or(Err(SourceError::Lost)) {
            Err(SourceError::Rejected(cause)) => {
                tracing::warn!(job = lease.job, "not all that the task left was sent: {cause}")
            }
            Err(SourceError::Unreachable(cause)) if self.renew(lease).await.is_ok() => {
                tracing::warn!(job = lease.job, "not all that the task left was sent: {cause}")
            }
            other => other?,
        }
        let reason = json!({"reason": format!("{reason:.500}")});
        self.api.post(&["attempts", &lease.id, "fail"], Some(&reason)).await?.under_lease().map(drop)
    }

    async fn send_logs(&self, lease: &Lease, node: &Node) -> Result<()> {
        let [output, errors] = tokio::task::block_in_place(|| logs::read(node, &lease.job))?;
        let [of_output, of_errors] = logs::NAMES;
        let send = async |name: &str, bytes: Vec<u8>| {
            let size = bytes.len() as u64;
            self.api.upload(&format!("{}{name}", lease.prefix), Cursor::new(bytes), size).await
        };
        tokio::try_join!(send(of_output, output), send(of_errors, errors)).map(drop)
    }

    pub(super) async fn send_outputs(&self, lease: &Lease, node: &Node) -> Result<()> {
        // An open coordinator takes an upload from anyone, and all attempts of a task have the same keys.
        self.renew(lease).await?;
        let folder = &work_folder(node, lease);
        let mut paths = tokio::task::block_in_place(|| outputs(folder, node.config.flashml.max_output))?;
        paths.retain(|path| {
            !logs::NAMES
                .iter()
                .any(|own| std::path::Path::new(own).starts_with(path) || path.starts_with(&format!("{own}/")))
        });
        let files =
            stream::iter(paths).map(|path| self.send_file(lease, folder, path)).buffer_unordered(UPLOADS_AT_ONCE);
        let sent = async {
            self.relay_checkpoint(lease, folder, Writer::Finished).await?;
            tokio::try_join!(files.try_collect::<()>(), with_retries(|| self.send_logs(lease, node))).map(drop)
        };
        match sent.await {
            Err(SourceError::Unreachable(cause)) if self.renew(lease).await.is_ok() => {
                // Once may be a restart that has just ended. Twice, it is a file that the coordinator cannot take.
                let is_again = lease.has_upload_failed.swap(true, Ordering::SeqCst);
                if is_again { refuse(cause) } else { Err(SourceError::Unreachable(cause)) }
            }
            other => other,
        }
    }

    async fn send_file(&self, lease: &Lease, folder: &Folder, path: String) -> Result<()> {
        let send = || async {
            let Some(file) = folder.open(format!("out/{path}"))? else { return refuse("it has gone") };
            let size = file.metadata()?.len();
            self.api.upload(&format!("{}{path}", lease.prefix), tokio::fs::File::from(file), size).await.map(drop)
        };
        with_retries(send).await.map_err(|error| match error {
            SourceError::Rejected(cause) => SourceError::Rejected(format!("cannot upload out/{path:.200}: {cause}")),
            SourceError::Unreachable(cause) => {
                SourceError::Unreachable(format!("cannot upload out/{path:.200}: {cause}"))
            }
            other => other,
        })
    }
}
