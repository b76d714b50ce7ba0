//! Relays a task's checkpoints, and fetches the last one for its next attempt.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use berth_job::units::Size;
use berth_node::locked;
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::Part;
use super::folder::{Folder, is_file};
use super::lease::Lease;
use super::{Coordinator, patiently};
use crate::{Result, SourceError};

const FOLDER: &str = "out/ckpt";
/// A file that is not JSON counts as whole once a running task has left it alone for this long.
const SETTLING: Duration = Duration::from_secs(2);
/// Of the newest ones, which is enough to pass over those that are not whole yet.
const MOST_LOOKED_AT: usize = 4;

/// The version of the file that was last relayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Relayed {
    step: u64,
    size: u64,
    modified: SystemTime,
    /// A coordinator that restarts forgets both its nodes and its checkpoints.
    registrations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Running,
    Finished,
    /// It failed or was killed, perhaps in the middle of a file.
    Gone,
}

/// `None` if it is not JSON, so that its content cannot tell.
fn is_whole_json(file: &File) -> Option<bool> {
    let mut input = BufReader::new(file);
    if input.fill_buf().ok()?.trim_ascii_start().first().is_some_and(|first| !b"{[".contains(first)) {
        return None;
    }
    match serde_json::from_reader::<_, IgnoredAny>(input) {
        Ok(_) => Some(true),
        Err(cause) => cause.is_eof().then_some(false),
    }
}

fn steps(folder: &Folder) -> Result<Vec<(u64, String)>> {
    let mut newest = Vec::new();
    folder.walk(FOLDER, |path, found| {
        let name = path.to_str().filter(|_| is_file(found)).unwrap_or_default();
        let step = name.strip_prefix("step-").and_then(|rest| rest.strip_suffix(".json")?.parse::<u64>().ok());
        newest.extend(step.map(|step| (step, name.to_owned())));
        newest.sort_unstable_by(|a, b| b.cmp(a));
        newest.truncate(MOST_LOOKED_AT);
        Ok(())
    })?;
    Ok(newest)
}

impl Coordinator {
    /// Whether there is one, and it is now at `to`.
    pub(super) async fn fetch_checkpoint(&self, lease: &Lease, to: &Path, room: Size) -> Result<bool> {
        let path = ["jobs", &lease.job_id, "tasks", &lease.task_id, "checkpoints", "latest"];
        let latest = patiently(|| async {
            let reply = self.api.send(self.api.request(Method::GET, path)?, None).await?;
            if reply.status == 404 { Ok(None) } else { reply.ok().map(Some) }
        });
        let Some(part) = latest.await?.and_then(|it| Part::deserialize(it.pointer("/parts/0")?).ok()) else {
            return Ok(false);
        };
        let fault = match patiently(|| self.api.download(&part.key, to, room)).await {
            Ok(found) if found.sha256.eq_ignore_ascii_case(&part.sha256) => return Ok(true),
            Ok(_) => "its digest is not the one that was committed".into(),
            Err(SourceError::Rejected(cause)) => cause,
            Err(other) => return Err(other),
        };
        // It would fail every later attempt in the same way.
        tracing::warn!(job = lease.job, "starting afresh, since the last checkpoint cannot be used: {fault}");
        Ok(false)
    }

    fn newest_unrelayed(
        &self,
        lease: &Lease,
        folder: &Folder,
        writer: Writer,
    ) -> Result<Option<(Relayed, String, File)>> {
        let (relayed, registrations) = (*locked(&lease.relayed), self.registrations.load(Ordering::SeqCst));
        for (position, (step, name)) in steps(folder)?.into_iter().enumerate() {
            let Some(mut file) = folder.open(&format!("{FOLDER}/{name}"))? else { continue };
            let found = file.metadata()?;
            let version = Relayed { step, size: found.len(), modified: found.modified()?, registrations };
            if relayed.is_some_and(|relayed| relayed == version || relayed.step > step) {
                break;
            }
            let has_settled = writer == Writer::Running && version.modified.elapsed().is_ok_and(|age| age > SETTLING);
            if is_whole_json(&file).unwrap_or(position > 0 || has_settled || writer == Writer::Finished) {
                return Ok(file.rewind().map(|()| Some((version, name, file)))?);
            }
        }
        Ok(None)
    }

    /// Sends the newest whole checkpoint, unless that has been sent. Only the newest is ever resumed from.
    pub(super) async fn relay_checkpoint(&self, lease: &Lease, folder: &Folder, writer: Writer) -> Result<()> {
        let newest =
            lease.has_checkpoints.then(|| tokio::task::block_in_place(|| self.newest_unrelayed(lease, folder, writer)));
        let Some((version @ Relayed { step, size, modified, .. }, name, file)) = newest.transpose()?.flatten() else {
            return Ok(());
        };
        let committed = async {
            // An open coordinator takes an upload from anyone, and another attempt may have this key by now.
            crate::Source::renew(self, lease).await?;
            let part = self
                .api
                .upload(&format!("{}ckpt/{name}", lease.prefix), tokio::fs::File::from(file.try_clone()?), size)
                .await?;
            if file.metadata().and_then(|now| Ok((now.len(), now.modified()?)))? != (size, modified) {
                return Ok(());
            }
            let path = |last| ["jobs", &lease.job_id, "tasks", &lease.task_id, "checkpoints", last];
            self.api
                .post(&path("parts"), Some(&json!({"attempt_id": lease.id, "step": step, "part": part})))
                .await?
                .under_lease()?;
            let place = format!("artifact://{}ckpt/{step}/", lease.prefix);
            let manifest =
                json!({"attempt_id": lease.id, "step": step, "expected_parts": [part], "storage_prefix": place});
            self.api
                .post(&path("commit"), Some(&manifest))
                .await?
                .under_lease()
                .map(|_| tracing::debug!(job = lease.job, step, "checkpoint relayed"))
        };
        match committed.await {
            Err(SourceError::Rejected(cause)) => {
                tracing::warn!(job = lease.job, step, "a checkpoint was refused: {cause}")
            }
            other => other?,
        }
        *locked(&lease.relayed) = Some(version);
        Ok(())
    }
}
