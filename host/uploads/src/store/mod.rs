//! A node's stores of blobs, one folder for each owner.
//!
//! A blob's modification time is its last use. So the folder is the whole record, and no crash can make it wrong.
//!
//! Invariant: whoever decides from what a store holds, or removes from it, has its lock.

mod eviction;
mod receiver;
mod slots;
mod stored;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use berth_data::Room;
use berth_job::units::Size;
use berth_job::{Code, Diagnostic, OPERATOR, is_address, quote};
use berth_store::{JobUpload, Store, create_private_dir};

pub use self::eviction::IdleBlobs;
pub use self::receiver::{Offered, Receiver};
pub use self::stored::StoredUpload;
use crate::manifest::{self, Contents, MAX_MANIFEST_BYTES};
use crate::{Blob, Digest, Result, diagnostic_of};

/// An owner with no limit of their own may fill one such part of the disk.
const DISK_SHARES: u64 = 4;

/// The stores of all owners.
#[derive(Clone)]
pub struct UploadStore {
    pub root: PathBuf,
    pub store: Arc<Store>,
}

/// The store of one owner.
#[derive(Clone)]
pub struct OwnerStore {
    store: Arc<Store>,
    /// The folder's name. A user's has the time at which they were added, since a later user may get the same name.
    name: String,
    folder: PathBuf,
}

/// What a store may take.
#[derive(Clone)]
pub struct Allowance {
    /// The most bytes in the store.
    pub limit: u64,
    /// The room on its disk.
    pub room: Room,
}

/// Keeps an upload whole until its job has been stored.
pub struct Claim {
    pub upload: JobUpload,
    _lock: File,
}

impl UploadStore {
    fn named(&self, name: String) -> OwnerStore {
        OwnerStore { store: self.store.clone(), folder: self.root.join(&name), name }
    }

    /// The store of `operator`, of a user, or of an address.
    pub fn of_owner(&self, owner: &str) -> Result<OwnerStore> {
        if owner == OPERATOR || is_address(owner) {
            return Ok(self.named(owner.into()));
        }
        let unknown = || Diagnostic::invalid(format!("{} is no user or address", quote(owner)), "check the owner");
        let user = self.store.user(owner)?.ok_or_else(unknown)?;
        Ok(self.named(format!("{}@{}", user.name, user.created_at)))
    }

    /// The upload of a job, if it has one.
    pub fn of_job(&self, job: &str) -> Result<Option<StoredUpload>> {
        let open = |JobUpload { store, id }| Ok(StoredUpload { store: self.named(store), id: id.parse()? });
        self.store.upload_of(job)?.map(open).transpose()
    }

    /// What an owner may store on the disk of `room`: what a user's `disk` leaves, or else a share of the disk.
    pub fn allowance(&self, owner: &str, room: Room) -> Result<Allowance> {
        create_private_dir(&self.root).map_err(diagnostic_of)?;
        let disk = rustix::fs::statvfs(&self.root).map_err(|cause| diagnostic_of(cause.into()))?;
        let usable = disk.f_blocks.saturating_mul(disk.f_frsize).saturating_sub(room.floor);
        let limit = match self.store.limits_of(owner)?.disk {
            Some(limit) => limit.saturating_sub(self.store.kept_bytes(owner)?).min(usable),
            None if owner == OPERATOR => usable,
            None => usable / DISK_SHARES,
        };
        Ok(Allowance { limit, room })
    }
}

impl Allowance {
    fn refusal(&self, what: &str, bytes: u64) -> Diagnostic {
        let message = format!("{what} {}, and this owner may store {} on the node", Size(bytes), Size(self.limit));
        Diagnostic::invalid(
            message,
            "leave files out with a .berthignore, or have an admin raise the user's `--max-disk`",
        )
    }
}

impl OwnerStore {
    fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    fn path_of(&self, sha256: Digest) -> PathBuf {
        self.blobs().join(sha256.to_string())
    }

    fn create(&self) -> io::Result<()> {
        create_private_dir(&self.blobs())
    }

    /// Takes the store's lock, which is only ever held briefly.
    fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock().map(|()| folder)
    }

    fn gone(id: Digest) -> Diagnostic {
        Diagnostic::invalid(format!("the node lacks files of the upload {id}"), "submit the job again with --upload")
    }

    /// Opens a manifest. It is checked anew, since any blob's digest can be given as an upload's id.
    fn open_manifest(&self, id: Digest) -> Result<(Blob, Contents)> {
        let file = File::open(self.path_of(id)).map_err(|_| Self::gone(id))?;
        let size = file.metadata().map_err(diagnostic_of)?.len();
        let contents = (size <= MAX_MANIFEST_BYTES).then(|| manifest::check(BufReader::new(file)).ok()).flatten();
        Ok((Blob { sha256: id, size }, contents.ok_or_else(|| Self::gone(id))?))
    }

    /// Marks the blobs that the store has as used now, and gives the others. The caller has the lock.
    fn touch(&self, blobs: impl IntoIterator<Item = Blob>) -> io::Result<Vec<Blob>> {
        let now = SystemTime::now();
        let mut missing = Vec::new();
        for blob in blobs {
            match File::open(self.path_of(blob.sha256)) {
                Ok(file) if file.metadata()?.len() == blob.size => file.set_modified(now)?,
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => missing.push(blob),
            }
        }
        Ok(missing)
    }

    /// Makes sure that the store has all of an upload, for a job that is about to be stored. Blocks.
    pub fn claim(&self, id: Digest) -> Result<Claim> {
        let (manifest, contents) = self.open_manifest(id)?;
        let lock = self.lock().map_err(diagnostic_of)?;
        if !self.touch(contents.blobs.into_iter().chain([manifest])).map_err(diagnostic_of)?.is_empty() {
            return Err(Self::gone(id));
        }
        Ok(Claim { upload: JobUpload { store: self.name.clone(), id: id.to_string() }, _lock: lock })
    }

    /// Removes a blob whose content is wrong, so that it is sent again, and gives the error for that.
    fn discard(&self, sha256: Digest) -> io::Error {
        fs::remove_file(self.path_of(sha256)).ok();
        let error = Diagnostic::new(Code::Storage, "the node's copy is damaged, and has been removed");
        io::Error::other(error.with_help("submit the job again with --upload"))
    }
}
