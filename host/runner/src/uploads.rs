//! Opens an owner's store of uploads, with its limit and a way to make room on its disk.

use std::sync::Arc;

use berth_cache::Keep;
use berth_data::Room;
use berth_job::OPERATOR;
use berth_uploads::{Allowance, Claim, OwnerStore, UploadStore};
use tokio::runtime::Handle;

use crate::{ArtifactStore, Node, Result};

/// The least that is evicted at once. An upload asks for room piece by piece, and each eviction reads the whole cache.
const MIN_EVICTION_BYTES: u64 = 64 << 20;

impl ArtifactStore {
    pub fn uploads(&self) -> UploadStore {
        UploadStore { root: self.cache.root().join("uploads"), store: self.store.clone() }
    }
}

impl Node {
    /// The owner of a job with these terms, as kept data names it.
    pub fn data_owner<'a>(&self, owner: Option<&'a str>) -> &'a str {
        owner.filter(|owner| *owner != self.key.address()).unwrap_or(OPERATOR)
    }

    /// The store for the jobs of `owner`. `None` is the operator.
    pub fn uploads_of(&self, owner: Option<&str>) -> Result<OwnerStore> {
        self.artifacts.uploads().of_owner(self.data_owner(owner))
    }

    /// Keeps an upload of that store whole, while its job is being stored.
    pub fn claim_upload(&self, owner: Option<&str>, id: &str) -> Result<Claim> {
        berth_store::blocking(|| self.uploads_of(owner)?.claim(id.parse()?))
    }

    /// What that store may take.
    pub fn upload_allowance(&self, owner: Option<&str>) -> Result<Allowance> {
        let uploads = self.artifacts.uploads();
        let Self { artifacts, engine, .. } = self.clone();
        let runtime = Handle::current();
        let evict = move |bytes: u64| {
            let keep = Keep::default();
            let making =
                artifacts.make_room(Some(&engine), artifacts.cache.root(), bytes.max(MIN_EVICTION_BYTES), &keep);
            if let Err(cause) = runtime.block_on(making) {
                tracing::warn!("cannot make room for an upload: {cause}");
            }
        };
        let floor = self.config.cache.min_free.0;
        let room = Room { folder: uploads.root.clone(), floor, evict: Some(Arc::new(evict)) };
        uploads.allowance(self.data_owner(owner), room)
    }
}
