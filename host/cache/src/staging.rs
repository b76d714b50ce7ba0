//! A tree while it is being made. Its folder is locked, and goes when this does unless it has been published.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_job::units::now_ms;
use berth_store::{Blob, BlobClaim, Tree};
use parking_lot::Mutex;

use crate::digest::Hasher;
use crate::folders::{is_sealed, make_folder, random_name, seal};
use crate::paths::PathSet;
use crate::{Cache, FetchError, Result, tree};

/// How many small files, or how many bytes of them, are collected before they are synced and recorded together.
const MAX_UNSETTLED: (usize, u64) = (4096, 128 << 20);
/// The most files that are synced one by one. For more, syncing the whole file system is quicker.
const MAX_SINGLE_SYNCS: usize = 16;

pub(crate) struct Staging {
    pub cache: Arc<Cache>,
    name: String,
    files: PathBuf,
    folder_lock: File,
    pub paths: Mutex<PathSet>,
    unsettled: Mutex<(Vec<Written>, u64)>,
    is_published: AtomicBool,
}

struct Written {
    place: PathBuf,
    blob: Blob,
    claim: Option<BlobClaim>,
}

impl Staging {
    pub fn new(cache: &Arc<Cache>) -> Result<Self> {
        let name = random_name()?;
        let _sweeps_wait = cache.folders.lock_trees()?;
        let folder = cache.folders.trees.join(&name);
        let files = cache.folders.files_of(&name);
        make_folder(&folder, 0o755)?;
        let folder_lock =
            File::open(&folder).and_then(|file| file.lock().map(|()| file)).map_err(FetchError::io(&folder))?;
        make_folder(&files, 0o755)?;
        let paths = Default::default();
        let unsettled = Default::default();
        let is_published = Default::default();
        Ok(Self { cache: cache.clone(), name, files, folder_lock, paths, unsettled, is_published })
    }

    /// Checks the path, makes its folders, and tells where the file goes.
    pub fn place_file(&self, path: &str) -> Result<PathBuf> {
        self.paths.lock().add_file(path)?.iter().try_for_each(|new| make_folder(&self.files.join(new), 0o755))?;
        Ok(self.files.join(path))
    }

    pub fn place_folder(&self, path: &str) -> Result<()> {
        self.paths.lock().add_folder(path)?.iter().try_for_each(|new| make_folder(&self.files.join(new), 0o755))
    }

    /// Where a file that has been placed is.
    pub fn placed(&self, path: &str) -> Option<PathBuf> {
        self.paths.lock().has_file(path).then(|| self.files.join(path))
    }

    /// A path for a temporary file, outside what will be mounted.
    pub fn scratch(&self, name: impl ToString) -> PathBuf {
        self.files.with_file_name(name.to_string())
    }

    /// Notes that the tree is unpacked from this blob, as an empty file of its name. The blob's claims then last as long
    /// as the tree, so the archive can be evicted without being downloaded again.
    pub fn note_archive(&self, blob: &Blob) -> Result<()> {
        let note = self.scratch(&blob.sha256);
        File::create(&note).map(drop).map_err(FetchError::io(&note))
    }

    pub fn create(&self, place: &Path) -> Result<File> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(place)
            .map_err(FetchError::io(place))
    }

    /// Links a stored blob to `place`. Returns whether the cache had the blob whole.
    pub fn link(&self, blob: &Blob, place: &Path) -> bool {
        let stored = self.cache.folders.blob(blob);
        stored.metadata().is_ok_and(|found| is_sealed(&found) && found.len() == blob.size)
            && link_or_copy(&stored, place).is_ok()
    }

    /// Writes `content` to `place` and adds it to the tree. `spend` is asked before each piece is written.
    pub fn write(&self, place: &Path, content: &mut dyn Read, spend: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
        let mut file = self.create(place)?;
        let mut hasher = Hasher::new(None, None);
        let mut buffer = Vec::new();
        while content.take(256 << 10).read_to_end(&mut buffer).map_err(crate::unpack::damaged)? > 0 {
            spend(buffer.len() as u64)?;
            file.write_all(&buffer).map_err(FetchError::io(place))?;
            hasher.update(&buffer);
            buffer.clear();
        }
        self.add(&file, place, &hasher.finish()?, None)
    }

    /// Takes a file that has been written and hashed. It enters the blob store with the next batch.
    pub fn add(&self, file: &File, place: &Path, blob: &Blob, claim: Option<BlobClaim>) -> Result<()> {
        seal(file).map_err(FetchError::io(place))?;
        let mut unsettled = self.unsettled.lock();
        unsettled.0.push(Written { place: place.into(), blob: blob.clone(), claim });
        unsettled.1 += blob.size;
        let is_full = unsettled.0.len() >= MAX_UNSETTLED.0 || unsettled.1 >= MAX_UNSETTLED.1;
        drop(unsettled);
        if is_full { self.settle() } else { Ok(()) }
    }

    pub fn add_now(&self, file: &File, place: &Path, blob: &Blob, claim: Option<BlobClaim>) -> Result<()> {
        seal(file).map_err(FetchError::io(place))?;
        self.store(vec![Written { place: place.into(), blob: blob.clone(), claim }])
    }

    pub fn settle(&self) -> Result<()> {
        let (batch, _) = std::mem::take(&mut *self.unsettled.lock());
        self.store(batch)
    }

    fn store(&self, batch: Vec<Written>) -> Result<()> {
        if batch.len() > MAX_SINGLE_SYNCS {
            rustix::fs::syncfs(&self.folder_lock).map_err(|cause| FetchError::io(&self.files)(cause.into()))?;
        } else {
            batch.iter().try_for_each(|it| {
                File::open(&it.place).and_then(|file| file.sync_all()).map_err(FetchError::io(&it.place))
            })?;
        }
        batch.iter().try_for_each(|it| self.deduplicate(&it.place, &it.blob).map_err(FetchError::io(&it.place)))?;
        Ok(self.cache.store.add_claims(&batch.into_iter().filter_map(|written| written.claim).collect::<Vec<_>>())?)
    }

    /// Makes `place` and the blob one file.
    fn deduplicate(&self, place: &Path, blob: &Blob) -> io::Result<()> {
        let stored = self.cache.folders.blob(blob);
        match fs::hard_link(place, &stored) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            other => return other,
        }
        let spare = self.scratch(random_name().map_err(io::Error::other)?);
        if self.link(blob, &spare) {
            fs::rename(spare, place)
        } else {
            fs::hard_link(place, &spare).and_then(|()| fs::rename(spare, stored))
        }
    }

    /// Records the finished tree. Returns it, or an equal one that was published first.
    pub fn publish(&self, id: &str, job: Option<&str>) -> Result<Tree> {
        self.settle()?;
        let (files, bytes) = tree::measure(&self.files).map_err(FetchError::io(&self.files))?;
        let own = Tree { id: id.into(), folder: self.name.clone(), files, bytes, used_at: now_ms() };
        // An earlier tree of that id is checked first, since it would stand.
        if let Some(earlier) = self.cache.use_tree(id, job)? {
            return Ok(earlier);
        }
        let tree = self.cache.store.add_tree(&own, job)?;
        self.is_published.store(tree.folder == self.name, Ordering::SeqCst);
        Ok(tree)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_published.load(Ordering::SeqCst) {
            fs::remove_dir_all(self.cache.folders.trees.join(&self.name)).ok();
        }
    }
}

/// Makes a hard link, or a copy once the file has too many links. A dataset may hold more equal files than that limit.
pub(crate) fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(cause) if cause.kind() == ErrorKind::TooManyLinks => {
            fs::copy(from, to)?;
            File::open(to).and_then(|copy| seal(&copy).and_then(|()| copy.sync_all()))
        }
        other => other,
    }
}
