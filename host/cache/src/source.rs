//! What the cache needs from a resource's plugin, and from the node.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use berth_job::event::Transfer;
use berth_net::{Request, Response};

use crate::{Digest, FetchError, Result};

pub struct RemoteFile {
    /// Relative to the resource's folder. For an archive of many files, the folder that they go in.
    pub path: String,
    pub content: Content,
    pub archive: Option<Archive>,
    /// How many leading parts to drop from each path in an archive of many files.
    pub strip: u32,
}

impl RemoteFile {
    /// A file that is not unpacked.
    pub fn plain(path: String, content: Content) -> Self {
        Self { path, content, archive: None, strip: 0 }
    }
}

pub enum Content {
    Inline(Vec<u8>),
    Remote(Arc<Remote>),
}

/// The request for a file, and what is known of its content. It is kept as text, since a resource may have many
/// thousands.
#[derive(Clone, Default)]
pub struct Remote {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub size: Option<u64>,
    pub digest: Option<Digest>,
    pub etag: Option<String>,
    /// Whether the size and the ETag are a promise about the content, so that no server's habits excuse a difference.
    pub is_exact: bool,
    /// What vouches for the digest or the ETag, if not just this request.
    pub source: Option<Arc<str>>,
    /// The plugin's own text. With one, every request is authorized.
    pub context: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Archive {
    Zip,
    Tar,
    TarGzip,
    TarZstd,
    TarXz,
    TarBzip2,
    Gzip,
    Zstd,
}

#[derive(Default)]
pub struct ListingPage {
    pub files: Vec<RemoteFile>,
    pub next: Option<String>,
    pub is_public: bool,
    /// Whether the source has just shown these files to be there.
    pub is_present: bool,
    /// About what the page takes in memory.
    pub bytes: usize,
}

#[async_trait]
pub trait FileSource: Send + Sync {
    /// The plugin's name, which keeps its claims apart from those of other plugins.
    fn plugin(&self) -> &str;
    /// Whether files that are not there are left out, even if that leaves none.
    fn is_optional(&self) -> bool {
        false
    }
    async fn page(&self, cursor: Option<&str>) -> Result<ListingPage>;
    async fn authorize(&self, context: &str, request: Request) -> Result<Request>;
    /// Turns a server's refusal into an error.
    async fn explain(&self, context: &str, response: &Response, body: Vec<u8>) -> FetchError;
    /// Sends one request under the plugin's grants, and follows no redirect.
    async fn send(&self, request: Request, redirected_by: Option<String>) -> Result<Response>;
}

/// What making room must spare, beside all that is pinned.
#[derive(Default)]
pub struct Keep {
    pub tree: Option<String>,
    pub partials: HashSet<String>,
}

/// Whoever wants a resource.
#[async_trait]
pub trait Owner: Send + Sync {
    /// The job that pins what it is given.
    fn job(&self) -> Option<&str>;
    fn report(&self, transfer: Transfer);
    /// Whether a job cannot go on without the resource. It is asked again while the download runs.
    fn is_waiting(&self) -> bool {
        true
    }
    /// Refuses a download of this many bytes, if the cache should not grow so much for this owner.
    fn admit(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
    /// Tries to free this many bytes on the cache's disk.
    async fn make_room(&self, bytes: u64, keep: &Keep);
}
