//! Gives each container of a running job its own copy of what was uploaded, in volumes that go with the container.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use berth_engine::{Mount, User};
use berth_files::{ArchiveWriter, produce};
use berth_job::Diagnostic;
use berth_job::state::{ErrorEvent, OpError};
use berth_store::{blocking, random_text};
use berth_uploads::{StoredUpload, UploadMount};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::scope::JobScope;
use super::start::stopped_early;
use crate::Result;

/// The name that a lone file has in its volume.
const LONE_FILE: &str = "file";

pub(super) struct JobUploads {
    scope: JobScope,
    upload: Option<StoredUpload>,
    /// The volumes of each container, by its id, or by its name until it has one.
    copies: Mutex<HashMap<String, Vec<String>>>,
}

/// The container that a copy is for.
pub(super) struct Recipient<'a> {
    pub name: &'a str,
    pub image_id: &'a str,
    pub stop: &'a CancellationToken,
}

fn write_archive(upload: &StoredUpload, position: usize, top: &str, user: User, to: &mut dyn Write) -> io::Result<()> {
    let mut archive = ArchiveWriter::new(to, top).owned_by(user.id, user.group);
    upload.read(position, &mut archive)?;
    archive.finish()
}

impl JobUploads {
    pub fn new(scope: JobScope) -> Result<Self> {
        let upload = scope.node.artifacts.uploads().of_job(&scope.id)?;
        Ok(Self { scope, upload, copies: Mutex::default() })
    }

    /// Makes the copies for a container whose other mounts are `beside`.
    pub async fn mounts(&self, recipient: &Recipient<'_>, beside: &[Mount]) -> Result<Vec<Mount>, OpError> {
        let Some(upload) = &self.upload else { return Ok(Vec::new()) };
        let listed = blocking(|| upload.mounts());
        let listed = listed.map_err(|cause| OpError::during(ErrorEvent::Resource, "read the upload", cause))?;
        let mut mounts = Vec::new();
        for (position, mount) in listed.into_iter().enumerate() {
            let copied = match beside.iter().any(|other| Path::new(&other.target) == Path::new(&mount.target)) {
                true => Err(Diagnostic::invalid("something else is mounted there", "give --upload another target")),
                false => self.scope.retry.call(|| self.copy(upload, position, &mount, recipient)).await,
            };
            if recipient.stop.is_cancelled() {
                return Err(stopped_early());
            }
            let doing = format!("mount the upload at {}", mount.target);
            let source = copied.map_err(|cause| OpError::during(ErrorEvent::Resource, doing, cause))?;
            mounts.push(Mount { source, target: mount.target, read_only: false });
        }
        Ok(mounts)
    }

    /// Copies one tree into a new volume, and gives the source of its mount. A stop cuts the copy short.
    async fn copy(
        &self,
        upload: &StoredUpload,
        position: usize,
        mount: &UploadMount,
        recipient: &Recipient<'_>,
    ) -> Result<String> {
        let JobScope { id, node, .. } = &self.scope;
        // An earlier process may have left a copy half made, so no name is used twice.
        let volume = format!("{id}-upload-{}", random_text(12, 36)?);
        node.store.journal_volume(id, &volume)?;
        self.copies.lock().entry(recipient.name.into()).or_default().push(volume.clone());
        let top = if mount.is_folder { "" } else { LONE_FILE };
        // A body that fails looks like an engine that is down, so the real cause is kept here.
        let unreadable = Arc::new(OnceLock::new());
        let archive_for = |user| {
            let upload = upload.clone();
            let unreadable = unreadable.clone();
            produce(move |to| write_archive(&upload, position, top, user, to))
                .inspect_err(move |cause| drop(unreadable.set(cause.to_string())))
                .take_until(recipient.stop.clone().cancelled_owned())
                .boxed()
        };
        let filled = node.engine.create_filled_volume(id, &volume, recipient.image_id, archive_for).await;
        if let Some(cause) = unreadable.get() {
            return Err(Diagnostic::failed(cause, ""));
        }
        filled?;
        if mount.is_folder {
            return Ok(volume);
        }
        // A volume can be mounted only as a folder.
        let gone = || Diagnostic::failed("its volume has been removed", "run the job again");
        let folder = node.engine.volume_folder(&volume).await?.ok_or_else(gone)?;
        Ok(folder.join(LONE_FILE).to_string_lossy().into())
    }

    /// Notes the id that the container of this name has got.
    pub fn note_id(&self, name: &str, id: &str) {
        let mut copies = self.copies.lock();
        if let Some(volumes) = copies.remove(name) {
            copies.insert(id.into(), volumes);
        }
    }

    /// Removes the copies of a container that is gone. What that leaves goes with the job's other volumes.
    pub fn remove_copies(&self, container: &str) -> impl Future<Output = ()> + use<> {
        let volumes = self.copies.lock().remove(container).unwrap_or_default();
        let engine = self.scope.node.engine.clone();
        async move {
            for volume in volumes {
                engine.remove_volume(&volume).await.ok();
            }
        }
    }
}
