//! A sender's folder and a node's store, side by side.

mod parsing;
mod scanning;
mod storing;

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use berth_data::Room;
use berth_files::{Entry, EntryKind};
use berth_job::state::FlowState;
use berth_store::{Home, JobOrigin, JobRecord, Store, StoredDefinition};

use crate::{Allowance, LocalUpload, OwnerStore, Result, UploadProgress, UploadSpec, UploadStore, manifest};

struct Rig {
    folder: tempfile::TempDir,
    home: Home,
    uploads: UploadStore,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path().join("home"));
        let uploads = UploadStore { root: home.path().join("uploads"), store: Arc::new(Store::open(&home).unwrap()) };
        Self { folder, home, uploads }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn try_scan(&self, name: &str, progress: &UploadProgress) -> Result<LocalUpload> {
        LocalUpload::scan(&[UploadSpec { local: self.path(name), target: "/app".into() }], &self.home, progress)
    }

    fn scan(&self, name: &str) -> LocalUpload {
        self.try_scan(name, &UploadProgress::default()).unwrap()
    }

    /// The paths of the files and links that an upload of `name` has, in order.
    fn listed(&self, name: &str) -> Vec<String> {
        let upload = self.scan(name);
        let entries = manifest::entries(upload.manifest()).map(Result::unwrap);
        let mut paths = Vec::from_iter(entries.filter(|it| it.file.is_some() || it.link.is_some()).map(|it| it.path));
        paths.sort();
        paths
    }

    fn store(&self) -> OwnerStore {
        self.uploads.of_owner("operator").unwrap()
    }

    fn allowance(&self, limit: u64) -> Allowance {
        Allowance { limit, room: Room { folder: self.home.path().into(), floor: 0, evict: None } }
    }

    /// Sends what `store` lacks as an archive, and gives the number of those files.
    fn send(&self, upload: &LocalUpload, store: &OwnerStore, limit: u64) -> Result<usize> {
        let missing = store.offer(upload.manifest(), &self.allowance(limit))?.missing;
        let mut archive = Vec::new();
        upload.write_archive(&missing, &mut archive, &UploadProgress::default()).map_err(crate::diagnostic_of)?;
        assert_eq!(archive.len() as u64, LocalUpload::archive_bytes(&missing));
        let mut receiver = store.receiver(upload.id(), &self.allowance(limit))?;
        receiver.add_archive(&archive[..])?;
        assert_eq!(receiver.finish()?, 0);
        Ok(missing.len())
    }

    fn add_job(&self, id: &str, upload: &LocalUpload) {
        let claim = self.store().claim(upload.id()).unwrap();
        let record = JobRecord::new(FlowState::queued(id.into(), 0), JobOrigin::Api, "test", "");
        let definition = StoredDefinition { upload: Some(&claim.upload), ..StoredDefinition::default() };
        assert!(self.uploads.store.add_job(&record, &definition).unwrap());
    }

    /// The files that a job's containers get, each with its content.
    fn files_of(&self, job: &str) -> io::Result<Vec<(String, Vec<u8>)>> {
        let mut files = Vec::new();
        self.uploads.of_job(job).unwrap().unwrap().read(0, &mut |Entry { path, kind, .. }: Entry<'_>| {
            if let EntryKind::File { content, .. } = kind {
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes)?;
                files.push((path.to_owned(), bytes));
            }
            Ok(())
        })?;
        files.sort();
        Ok(files)
    }

    fn evict_all(&self) -> u64 {
        self.uploads.idle_blobs().unwrap().iter().map(|idle| idle.remove().unwrap()).sum()
    }
}
