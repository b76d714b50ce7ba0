//! The layout of a node's folder, and the locks that say which jobs are alive.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Result, StoreError};

#[derive(Debug, Clone)]
pub struct Home(PathBuf);

/// Held for as long as a process owns a job. The kernel lets go of it when the process dies, however it dies.
#[derive(Debug)]
pub struct JobLock(#[expect(dead_code, reason = "held for its lock")] File);

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn open_lock(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

impl Home {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("berth.toml")
    }

    pub fn compiled_plugins(&self) -> PathBuf {
        self.0.join("compiled")
    }

    pub fn log(&self, job: &str, op: usize) -> PathBuf {
        self.job(job).join(format!("{op}.log"))
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("berth.db")
    }

    pub(crate) fn key(&self) -> PathBuf {
        self.0.join("node-key.json")
    }

    pub(crate) fn sealing_key(&self) -> PathBuf {
        self.0.join("secrets.key")
    }

    /// Writes a private file whole. If another process was first, its file stands.
    pub(crate) fn create_once(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        create_private_dir(self.path())?;
        let mut file = tempfile::NamedTempFile::new_in(self.path())?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
            _ => File::open(self.path())?.sync_all(),
        }
    }

    pub fn job(&self, job: &str) -> PathBuf {
        self.0.join("jobs").join(job)
    }

    /// Takes the job, unless a live process has it.
    pub fn lock_job(&self, job: &str) -> Result<Option<JobLock>> {
        let folder = self.job(job);
        let open = |()| open_lock(&folder.join("lock"));
        let file = create_private_dir(&folder).and_then(open).map_err(StoreError::io(&folder))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(JobLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(StoreError::Io { path: folder, cause }),
        }
    }

    /// The file whose lock says which of this node's processes has the port of an ingress.
    pub fn open_ingress_lock(&self, ingress: &str) -> Result<File> {
        let path = self.0.join(format!("ingress-{ingress}.lock"));
        open_lock(&path).map_err(StoreError::io(&path))
    }

    pub fn is_job_alive(&self, job: &str) -> bool {
        File::open(self.job(job).join("lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
