//! Publishes an output's changed files while its op runs, as `every` asks.
//!
//! Invariant: a file is sent only if nothing wrote to it while it was hashed, and only the bytes that were hashed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_data::{InnerMounts, OutputFolder, Room};
use berth_engine::{ContainerFiles, FileFacts, Life};
use berth_files::MAX_ENTRIES;
use berth_job::{Code, Diagnostic, quote};
use berth_publish::{Destination, FileSource, LocalFile};
use berth_store::OutputId;
use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;
use tokio_util::either::Either;
use tokio_util::io::InspectWriter;

use super::host::OpHost;
use super::partial_files::place_of;
use super::running_file::RunningFile;
use crate::Result;
use crate::output_plan::PlannedOutput;

/// The copies of one batch are on the node together, so a batch ends at either of these.
const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = 256 << 20;

struct Rounds<'a> {
    host: &'a OpHost,
    id: OutputId,
    path: &'a str,
    to: &'a Destination,
    folder: OutputFolder,
    /// The size and the ctime with which each file was last sent.
    sent: HashMap<String, (u64, u64)>,
}

/// Publishes each output that has `every`, again and again.
pub(super) async fn keep_publishing(host: &OpHost, outputs: &[PlannedOutput]) -> Infallible {
    let run = &host.run;
    let of_output = async |(position, output): (usize, &PlannedOutput)| {
        let Some((to, every)) = output.to.as_ref().zip(output.every) else { return };
        let id = run.output_id(host.index, position);
        let folder = OutputFolder::of(&run.node.home, &id);
        let mut rounds = Rounds { host, id, path: &output.path, to, folder, sent: HashMap::new() };
        let mut was_failing = false;
        loop {
            tokio::time::sleep(every).await;
            let error = rounds.run_one().await.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| !was_failing) {
                run.events.warn(Some(host.index), format!("the output {} is not up to date: {error}", output.path));
            }
            if std::mem::replace(&mut was_failing, error.is_some()) || error.is_some() {
                run.update_output(&rounds.id, |state| state.error = error);
            }
        }
    };
    run.control.no_delivery.run_until_cancelled(join_all(outputs.iter().enumerate().map(of_output))).await;
    std::future::pending().await
}

fn not_copied(cause: io::Error) -> Diagnostic {
    Diagnostic::new(Code::Storage, format!("cannot copy it to the node: {cause}"))
}

impl Rounds<'_> {
    async fn run_one(&mut self) -> Result<()> {
        let container = self.host.run.host_name(self.host.index);
        if !self.is_running(&container).await? {
            return Ok(());
        }
        match self.send_changes(&container).await {
            // The container has ended meanwhile, and its last files are collected next.
            Err(_) if !self.is_running(&container).await? => Ok(()),
            outcome => outcome,
        }
    }

    async fn is_running(&self, container: &str) -> Result<bool> {
        Ok(self.host.run.node.engine.find_container(container).await?.is_some_and(|it| it.life == Life::Running))
    }

    async fn send_changes(&mut self, container: &str) -> Result<()> {
        let engine = &self.host.run.node.engine;
        let rules = engine.file_rules(container).await?;
        let root = rules.absolute(self.path);
        let mounts = InnerMounts::of(&rules, &root);
        let mut files = ContainerFiles::open(engine, container).await?;
        let mut changed = files.survey(&root, MAX_ENTRIES).await?.unwrap_or_default();
        changed.retain(|file| !mounts.excludes(&file.path));
        let mut sent_before = std::mem::take(&mut self.sent);
        self.sent = changed.iter().filter_map(|file| sent_before.remove_entry(&file.path)).collect();
        changed.retain(|file| !file.open_for_write && self.sent.get(&file.path) != Some(&(file.size, file.changed)));
        // A file that shrank before the container's last restart was probably cut short by the exit.
        let restarted_at = self.host.restarted_at.load(Ordering::SeqCst);
        let has_shrunk = |file: &FileFacts| self.sent.get(&file.path).is_some_and(|(size, _)| file.size < *size);
        changed.retain(|file| file.changed > restarted_at || !has_shrunk(file));
        // A file that names the latest checkpoint is written after it, and should not arrive long before it.
        changed.sort_by_key(|file| file.changed);

        self.send_files(&mut files, &root, changed).await
    }

    /// Sends the files in their order. One that cannot be read or has no room does not hold up the others.
    async fn send_files(&mut self, files: &mut ContainerFiles, root: &str, changed: Vec<FileFacts>) -> Result<()> {
        let is_of_one_file = |error: &Diagnostic| matches!(error.code, Code::Forbidden | Code::Failed | Code::Storage);
        let mut first_error = None;
        let mut batch = Vec::<(FileFacts, LocalFile)>::new();
        block_in_place(|| self.folder.empty_snapshots()).map_err(not_copied)?;
        for file in changed {
            let is_full = batch.len() >= BATCH_FILES || batch.iter().map(|(_, it)| it.size).sum::<u64>() >= BATCH_BYTES;
            if is_full || !self.has_room_for(&file) {
                self.send_batch(std::mem::take(&mut batch)).await?;
            }
            let copy = self.folder.snapshots().join(batch.len().to_string());
            let path = quote(&file.path);
            let taken = match self.snapshot(files, root, &file, &copy).await {
                Ok(Some(local)) if matches!(local.source, FileSource::Stream(_)) => {
                    self.send_batch(std::mem::take(&mut batch)).await?;
                    self.send_batch(vec![(file, local)]).await
                }
                Ok(local) => {
                    batch.extend(local.map(|local| (file, local)));
                    Ok(())
                }
                Err(error) => Err(error.context(path)),
            };
            match taken {
                Err(error) if is_of_one_file(&error) => first_error = first_error.or(Some(error)),
                taken => taken?,
            }
        }
        self.send_batch(batch).await?;
        first_error.map_or(Ok(()), Err)
    }

    /// A round can be missed, so it takes no room that anything else needs.
    fn room(&self) -> Room {
        let node = &self.host.run.node;
        Room { folder: node.home.path().into(), floor: node.config.cache.min_free.0, evict: None }
    }

    fn has_room_for(&self, file: &FileFacts) -> bool {
        block_in_place(|| self.room().check(file.size)).is_ok()
    }

    async fn send_batch(&mut self, batch: Vec<(FileFacts, LocalFile)>) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let (facts, copies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let published = self.to.publish(copies, &self.folder.journal(), |_| ()).await;
        block_in_place(|| self.folder.empty_snapshots()).map_err(not_copied)?;
        published?;
        self.sent.extend(facts.into_iter().map(|file| (file.path, (file.size, file.changed))));
        Ok(())
    }

    /// Copies a file to the node, or only hashes it if there is no room. `None` if it has gone or changed since the survey.
    async fn snapshot(
        &self,
        files: &mut ContainerFiles,
        root: &str,
        file: &FileFacts,
        copy: &Path,
    ) -> Result<Option<LocalFile>> {
        let has_room = self.has_room_for(file);
        let output = match has_room {
            true => Either::Left(tokio::fs::File::create(copy).await.map_err(not_copied)?),
            false => Either::Right(tokio::io::sink()),
        };
        let mut hash = Sha256::new();
        let mut output = InspectWriter::new(output, |bytes| hash.update(bytes));
        let path = if file.path.is_empty() { root.into() } else { format!("{root}/{}", file.path) };
        let read = match files.read(&path, file.size, &mut output).await.map_err(Diagnostic::from) {
            Err(error) if matches!(error.code, Code::NotFound | Code::Invalid) => return Ok(None),
            read => read?,
        };
        let sha256 = hex::encode(hash.finalize());
        let source = if has_room {
            FileSource::Path(copy.into())
        } else {
            let engine = self.host.run.node.engine.clone();
            let container = self.host.run.host_name(self.host.index);
            FileSource::Stream(Arc::new(RunningFile { engine, container, path, size: read.size, room: self.room() }))
        };
        let local = LocalFile { source, path: place_of(root, &file.path), size: read.size, sha256 };
        Ok((!read.open_for_write).then_some(local))
    }
}
