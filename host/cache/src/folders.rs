//! The cache's folders, and its locks.

use std::fs::{self, File, FileTimes, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use berth_store::{Blob, Home, create_private_dir};

use crate::progress::DownloadProgress;
use crate::urgency::mark_wanted;
use crate::{CacheSettings, FetchError, Result};

/// The modification time of every stored file, 2000-01-01, so that a `stat` shows when one has been written to.
const SEALED_AT: Duration = Duration::from_secs(946_684_800);
/// The mode of every stored file. It is executable, since a file's links share one mode and archives hold programs.
const SEALED_MODE: u32 = 0o555;
/// How often to try another process's lock. It is polled, since the kernel cannot wake a waiting task that may give up.
const LOCK_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Folders {
    pub root: PathBuf,
    pub engine_root: PathBuf,
    pub blobs: PathBuf,
    pub partials: PathBuf,
    pub trees: PathBuf,
    /// Jobs' writable copies.
    pub work: PathBuf,
}

impl Folders {
    pub fn new(home: &Home, node: &str, settings: &CacheSettings) -> Self {
        // A folder that the operator names may hold other things, and other nodes' caches.
        let own =
            |folder: PathBuf| if settings.folder.is_some() { folder.join(format!("berth-{node}")) } else { folder };
        let root = own(home.path().join(settings.folder.as_deref().unwrap_or(Path::new("cache"))));
        let root = std::path::absolute(&root).unwrap_or(root);
        let [blobs, partials, trees, work] = ["blobs", "partial", "trees", "work"].map(|name| root.join(name));
        Self {
            engine_root: settings.engine_folder.clone().map_or_else(|| root.clone(), own),
            root,
            blobs,
            partials,
            trees,
            work,
        }
    }

    pub fn create(&self) -> Result<()> {
        [&self.blobs, &self.partials, &self.trees]
            .iter()
            .try_for_each(|folder| create_private_dir(folder).map_err(FetchError::io(folder)))
    }

    pub fn blob(&self, blob: &Blob) -> PathBuf {
        self.blobs.join(&blob.sha256)
    }

    pub fn files_of(&self, tree_folder: &str) -> PathBuf {
        self.trees.join(tree_folder).join("files")
    }

    /// Locks the folder of trees. It is held for a moment, so that a sweep never sees a new tree before it is locked.
    pub fn lock_trees(&self) -> Result<File> {
        File::open(&self.trees).and_then(|folder| folder.lock().map(|()| folder)).map_err(FetchError::io(&self.trees))
    }
}

pub(crate) fn random_name() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|cause| FetchError::refused(format!("the system gave no random bytes: {cause}")))?;
    Ok(hex::encode(bytes))
}

/// Makes a folder with exactly `mode`, whatever the umask.
pub(crate) fn make_folder(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .map_err(FetchError::io(path))
}

pub(crate) fn seal(file: &File) -> io::Result<()> {
    file.set_times(FileTimes::new().set_modified(SystemTime::UNIX_EPOCH + SEALED_AT))?;
    file.set_permissions(Permissions::from_mode(SEALED_MODE))
}

pub(crate) fn is_sealed(file: &Metadata) -> bool {
    file.is_file() && file.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH + SEALED_AT)
}

/// The free bytes on the disk that holds `path`, or that would hold it.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Locks `file` without waiting. Returns `None` if someone else holds the lock.
pub(crate) fn try_lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Opens or creates `path`, once no one else holds it. A holder may remove the file before it lets go.
pub(crate) async fn lock(path: &Path, mut while_waiting: impl FnMut()) -> Result<File> {
    let attempt = || {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let is_current =
            |file: &File| file.metadata().ok().zip(path.metadata().ok()).is_some_and(|(a, b)| a.ino() == b.ino());
        Ok(try_lock(file)?.filter(is_current))
    };
    loop {
        match attempt().map_err(FetchError::io(path))? {
            Some(file) => return Ok(file),
            None => while_waiting(),
        }
        tokio::time::sleep(LOCK_INTERVAL).await;
    }
}

/// A lock on a piece of work that others may want to do too.
pub(crate) struct WorkLock {
    path: PathBuf,
    _lock: File,
    pub has_waited: bool,
    progress: Arc<DownloadProgress>,
}

impl WorkLock {
    pub async fn wait(path: PathBuf, progress: &Arc<DownloadProgress>) -> Result<Self> {
        let mut has_waited = false;
        let locking = lock(&path, || {
            has_waited = true;
            progress.is_waiting.store(true, Ordering::Relaxed);
            if progress.urgency.is_urgent() {
                mark_wanted(&path);
            }
        });
        let lock = locking.await?;
        progress.urgency.locks.lock().push(path.clone());
        Ok(Self { _lock: lock, path, has_waited, progress: progress.clone() })
    }
}

impl Drop for WorkLock {
    fn drop(&mut self) {
        self.progress.urgency.locks.lock().retain(|held| *held != self.path);
        fs::remove_file(&self.path).ok();
    }
}
