//! What outlives a job: its outputs, kept volumes and warm caches; and copies into and out of those and of containers.
//!
//! Invariants: only the engine resolves a path that a job controls; what it sends is written through `berth_files`;
//! an owner's volumes and caches are never another's.

mod collect;
mod copy;
mod kept_outputs;
mod lister;
mod outputs;
mod parts;
mod room;
mod tree;
mod unpack;
mod volumes;
mod warm;

pub use self::collect::{Collected, Collector, EndedContainer};
pub use self::copy::{Copier, FileHolder, FileLocation};
pub use self::kept_outputs::{
    ListedOutput, archive_of_output, held_tree, list_outputs, note_delivered, remove_output, remove_outputs_of,
};
pub use self::outputs::{Listing, OutputFolder, path_within};
pub use self::parts::InnerMounts;
pub use self::room::Room;
pub use self::tree::{ContainerTree, OutputArchive};
pub use self::volumes::{ListedVolume, Volumes, disk_limit_of, has_files, list_volumes, remove_volume, show_volume};

type Result<T, E = berth_job::Diagnostic> = std::result::Result<T, E>;

/// Connects to the engine that a job or a volume is on.
async fn engine_at(store: &berth_store::Store, address: &str) -> Result<berth_engine::Engine> {
    let address = address.parse().map_err(|cause| berth_job::Diagnostic::invalid(cause, "the record is damaged"))?;
    Ok(berth_engine::Engine::connect(address, store.node_id()).await?)
}
