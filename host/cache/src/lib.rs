//! Downloads resources, and keeps each file once.
//!
//! A file is a *blob*, named by its SHA-256. A *tree* is a folder of hard links to blobs, and is what gets mounted.
//! A *claim* remembers which blob a source's digest or ETag turned out to be.
//!
//! Invariants: a tree is recorded only when it is whole and on disk, and never changes; a claim spares a download only
//! for the source that supplied the bytes, and only to one who may read them there; every path passes [`paths`];
//! every lock dies with its process; credentials and signed URLs are never stored.

mod access;
mod blob;
mod build;
mod connections;
mod digest;
mod download;
mod error;
mod fetch;
mod folders;
mod hub_listing;
mod listing;
mod mount;
pub mod paths;
pub mod peers;
mod progress;
pub mod selinux;
mod settings;
mod source;
mod staging;
mod sweep;
mod tree;
mod unpack;
mod urgency;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use berth_store::{Home, Store};
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

pub use blob::{check_layer, read_document};
pub use digest::{Digest, DigestKind, fingerprint};
pub use error::{FetchError, FetchErrorKind};
pub use fetch::{FetchRequest, Fetched};
pub use folders::free_bytes;
pub use listing::Listing;
pub use settings::CacheSettings;
pub use source::{Archive, Content, FileSource, Keep, ListingPage, Owner, Remote, RemoteFile};
pub use sweep::Sweep;
pub use tree::{disk_usage, remove_tree};
pub use unpack::{UnpackLimits, unpack_to_folder};

pub use self::error::Result;

pub struct Cache {
    folders: folders::Folders,
    store: Arc<Store>,
    settings: CacheSettings,
    connections: connections::Connections,
    pub sharing: Arc<peers::Sharing>,
}

impl Cache {
    /// Makes the cache's handle. Except under SELinux, no folder is created until something is fetched.
    pub fn new(home: &Home, store: Arc<Store>, settings: CacheSettings) -> Arc<Self> {
        Self::sharing_with(home, store.clone(), settings, peers::Sharing::new(store))
    }

    /// Makes the handle for new settings, which goes on sharing with the same peers.
    pub fn reloaded(&self, settings: CacheSettings) -> Arc<Self> {
        Self::sharing_with(self.store.home(), self.store.clone(), settings, self.sharing.clone())
    }

    fn sharing_with(
        home: &Home,
        store: Arc<Store>,
        settings: CacheSettings,
        sharing: Arc<peers::Sharing>,
    ) -> Arc<Self> {
        let folders = folders::Folders::new(home, store.node_id(), &settings);
        sharing.blobs.lock().clone_from(&folders.blobs);
        // If this fails and containers cannot use the cache, the doctor prints the cure.
        selinux::share_with_containers(&folders.root).ok();
        let connections = connections::Connections::new(settings.connections_in_all());
        Arc::new(Self { folders, store, settings, connections, sharing })
    }

    pub fn root(&self) -> &std::path::Path {
        &self.folders.root
    }

    /// Where the files of a tree are.
    pub fn path_of(&self, tree: &berth_store::Tree) -> PathBuf {
        self.folders.files_of(&tree.folder)
    }
}

/// Runs `work` on the cache's own threads, which may block on a slow disk without delaying a job's output.
/// Dropping the future ends the work.
async fn on_cache_runtime<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    static THREADS: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let threads = THREADS.get_or_init(|| {
        let count = std::thread::available_parallelism().map_or(1, usize::from).clamp(3, 16);
        tokio::runtime::Builder::new_multi_thread().worker_threads(count).thread_name("cache").enable_all().build()
    });
    let threads = threads.as_ref().map_err(|cause| FetchError::refused(format!("cannot start threads: {cause}")))?;
    AbortOnDropHandle::new(threads.spawn(work)).await?
}
