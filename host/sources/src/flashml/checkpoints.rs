//! Relays a task's checkpoints, and fetches the last one for its next attempt.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_files::{Folder, is_file};
use berth_job::units::Size;
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::Part;
use super::coordinator::Coordinator;
use super::lease::{Lease, Relayed, Version};
use crate::SourceError;
use crate::error::Result;

const FOLDER: &str = "out/ckpt";
/// A file that is not JSON counts as whole once a running task has left it alone for this long.
const SETTLING: Duration = Duration::from_secs(2);
/// How many of the newest checkpoints are looked at, which is enough to pass over those that are not whole yet.
const MAX_LOOKED_AT: usize = 4;
const MAX_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Running,
    Finished,
    /// It failed or was killed, perhaps in the middle of a file.
    Gone,
}

/// Whether its brackets close, which also judges Python's JSON with its `NaN`. `None` if it starts with no bracket.
fn is_whole_json(input: impl Read) -> Option<bool> {
    let mut bytes = BufReader::new(input).bytes().map_while(|byte| byte.ok()).skip_while(u8::is_ascii_whitespace);
    let mut depth = 0_u64;
    let mut is_text = false;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if is_text => drop(bytes.next()),
            b'"' if depth > 0 => is_text = !is_text,
            _ if is_text => {}
            b'{' | b'[' => depth += 1,
            _ if depth == 0 => return None,
            b'}' | b']' if depth == 1 => return Some(true),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(false)
}

fn steps(folder: &Folder) -> Result<Vec<(u64, String)>> {
    let mut newest = Vec::new();
    folder.walk(FOLDER, |path, found| {
        let name = path.to_str().filter(|_| is_file(found)).unwrap_or_default();
        let step = name.strip_prefix("step-").and_then(|rest| rest.strip_suffix(".json")?.parse::<u64>().ok());
        newest.extend(step.map(|step| (step, name.to_owned())));
        newest.sort_unstable_by(|a, b| b.cmp(a));
        newest.truncate(MAX_LOOKED_AT);
        Ok::<_, std::io::Error>(())
    })?;
    Ok(newest)
}

impl Coordinator {
    /// Downloads the task's last checkpoint to `to`, and returns whether there is one.
    pub(super) async fn fetch_checkpoint(&self, lease: &Lease, to: &Path, room: Size) -> Result<bool> {
        let path = ["jobs", &lease.job_id, "tasks", &lease.task_id, "checkpoints", "latest"];
        let registrations = self.registrations.load(Ordering::SeqCst);
        let latest = self.retry_while_away(lease, || async {
            let reply = self.api.send(self.api.request(Method::GET, path)?, None).await?;
            if reply.status == 404 { Ok(None) } else { reply.ok().map(Some) }
        });
        let read =
            |it: serde_json::Value| Some((it.get("step")?.as_u64()?, Part::deserialize(it.pointer("/parts/0")?).ok()?));
        let Some((step, part)) = latest.await?.and_then(read) else { return Ok(false) };
        let fault = match self.retry_while_away(lease, || self.api.download(&part.key, to, room)).await {
            Ok(found) if found.sha256.eq_ignore_ascii_case(&part.sha256) => {
                *lease.relayed.lock() = Relayed { version: None, stored: Some((step, found)), registrations };
                return Ok(true);
            }
            Ok(_) => "its digest is not the one that was committed".into(),
            Err(SourceError::Rejected(cause)) => cause,
            Err(other) => return Err(other),
        };
        // It would fail every later attempt in the same way.
        tracing::warn!(job = lease.job, "starting afresh, since the last checkpoint cannot be used: {fault}");
        Ok(false)
    }

    /// Sends the newest whole checkpoint, unless that has been sent. Only the newest is ever resumed from.
    pub(super) async fn relay_checkpoint(&self, lease: &Lease, folder: &Folder, writer: Writer) -> Result<()> {
        if !lease.has_checkpoints {
            return Ok(());
        }
        let mut relayed = lease.relayed.lock().clone();
        let registrations = self.registrations.load(Ordering::SeqCst);
        let newest = tokio::task::block_in_place(|| newest_after(relayed.version, folder, writer))?;
        let sent = async {
            let mut is_new = false;
            if let Some((version, name, file)) = newest {
                relayed.version = Some(version);
                if let Some(part) = self.store_checkpoint(lease, version, &name, file).await? {
                    relayed.stored = Some((version.step, part));
                    is_new = true;
                }
            }
            // The node may not have learnt of a restart yet, and after a failure there is no later chance.
            let is_due = is_new || relayed.registrations != registrations || writer == Writer::Gone;
            match relayed.stored.as_ref().filter(|_| is_due) {
                Some((step, part)) => self.commit_checkpoint(lease, *step, part).await,
                None => Ok(()),
            }
        };
        match sent.await {
            Err(SourceError::Rejected(cause)) => tracing::warn!(job = lease.job, "a checkpoint was refused: {cause}"),
            other => other?,
        }
        *lease.relayed.lock() = Relayed { registrations, ..relayed };
        Ok(())
    }

    /// Uploads a checkpoint's file. `None` if the task has changed it meanwhile.
    async fn store_checkpoint(&self, lease: &Lease, version: Version, name: &str, file: File) -> Result<Option<Part>> {
        // An open coordinator takes an upload from anyone, and another attempt may have this key by now.
        crate::source::JobSource::renew(self, lease).await?;
        let key = format!("{}ckpt/{name}", lease.prefix);
        let content = tokio::fs::File::from(file.try_clone()?);
        let part = self.api.upload(&key, content, version.size).await?;
        Ok((Version::of(version.step, &file)? == version).then_some(part))
    }

    async fn commit_checkpoint(&self, lease: &Lease, step: u64, part: &Part) -> Result<()> {
        let place = format!("artifact://{}ckpt/{step}/", lease.prefix);
        let calls = [
            ("parts", json!({"attempt_id": lease.id, "step": step, "part": part})),
            (
                "commit",
                json!({"attempt_id": lease.id, "step": step, "expected_parts": [part], "storage_prefix": place}),
            ),
        ];
        for (call, body) in calls {
            let path = ["jobs", &lease.job_id, "tasks", &lease.task_id, "checkpoints", call];
            self.api.post(&path, Some(&body)).await?.under_lease()?;
        }
        tracing::debug!(job = lease.job, step, "checkpoint relayed");
        Ok(())
    }
}

impl Version {
    fn of(step: u64, file: &File) -> std::io::Result<Self> {
        file.metadata().and_then(|found| Ok(Self { step, size: found.len(), modified: found.modified()? }))
    }
}

/// The newest whole checkpoint with its name, unless that is `sent` or older.
fn newest_after(sent: Option<Version>, folder: &Folder, writer: Writer) -> Result<Option<(Version, String, File)>> {
    for (position, (step, name)) in steps(folder)?.into_iter().enumerate() {
        let Some(mut file) = folder.open(format!("{FOLDER}/{name}"))? else { continue };
        let version = Version::of(step, &file)?;
        if sent.is_some_and(|sent| sent == version || sent.step > step) {
            break;
        }
        let has_settled = writer == Writer::Running && version.modified.elapsed().is_ok_and(|age| age > SETTLING);
        // A sparse file may be endless, and cost its task nothing.
        let is_whole = || is_whole_json((&file).take(MAX_BYTES)).unwrap_or(position > 0 || has_settled);
        if version.size <= MAX_BYTES && (writer == Writer::Finished || is_whole()) {
            return Ok(file.rewind().map(|()| Some((version, name, file)))?);
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_whole_only_at_its_last_bracket() {
        let whole = br#" {"best": Infinity, "text": "]}\"\\", "w": [NaN, [1]]}"#;
        assert!((0..whole.len()).all(|length| is_whole_json(&whole[..length]) == Some(false)));
        assert_eq!([&whole[..], b"PK\x03\x04{}"].map(is_whole_json), [Some(true), None]);
    }
}
