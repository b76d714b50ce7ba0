//! The trait that the commands about files, volumes and outputs are written against.

use async_trait::async_trait;
use berth_data::{FileLocation, ListedOutput, ListedVolume};
use berth_files::ByteStream;

use crate::Result;

/// The data that a place keeps. With no `owner`, a list has all that the caller may see, and a volume is the caller's.
#[async_trait]
pub trait DataClient: Send + Sync {
    /// An archive of a file or a folder. Whoever unpacks it must not trust it.
    async fn read_files(&self, location: &FileLocation) -> Result<ByteStream>;

    /// Unpacks an archive. If a folder is at the location, the archive's top goes into it as `name`, or with an empty
    /// name is merged with it.
    async fn write_files(&self, location: &FileLocation, name: &str, archive: ByteStream) -> Result<()>;

    async fn volumes(&self, owner: Option<&str>) -> Result<Vec<ListedVolume>>;

    async fn has_volume(&self, owner: Option<&str>, name: &str) -> Result<bool>;

    async fn remove_volume(&self, owner: Option<&str>, name: &str) -> Result<()>;

    /// The outputs that the node has the only copy of.
    async fn outputs(&self, owner: Option<&str>) -> Result<Vec<ListedOutput>>;

    /// Removes the files of an ended job's outputs, and gives their size.
    async fn remove_outputs(&self, job: &str) -> Result<u64>;
}
