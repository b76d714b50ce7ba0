//! Gets one resource: lists it, and finds or builds its tree.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::build::tree_id;
use berth_job::event::Transfer;
use berth_job::units::now_ms;
use berth_store::{Blob, CachedResource, Tree};

use crate::access::{Access, PUBLIC};
use crate::build::Build;
use crate::download::Tries;
use crate::folders::WorkLock;
use crate::progress::DownloadProgress;
use crate::{
    Cache, Content, FetchError, FetchErrorKind, FileSource, Keep, Listing, Owner, RemoteFile, Result, fingerprint,
    on_cache_runtime,
};

/// The most times that a source is listed. It is listed again when it changes a file during a download.
const MAX_LISTINGS: usize = 3;

#[derive(Clone)]
pub struct FetchRequest {
    /// The key that identifies the spec with its credentials.
    pub key: String,
    pub type_name: String,
    /// The name that people see. It holds no secret.
    pub name: String,
    pub source: Arc<dyn FileSource>,
}

#[derive(Debug, Clone)]
pub struct Fetched {
    pub tree: Tree,
    pub downloaded_bytes: u64,
    /// How many of those came from peers.
    pub peer_bytes: u64,
    pub warning: Option<String>,
}

struct Fetch {
    cache: Arc<Cache>,
    want: FetchRequest,
    owner: Arc<dyn Owner>,
    progress: Arc<DownloadProgress>,
    earlier: Option<CachedResource>,
}

impl Cache {
    pub async fn fetch(self: &Arc<Self>, want: FetchRequest, owner: Arc<dyn Owner>) -> Result<Fetched> {
        let fetch = Fetch {
            earlier: self.store.resource(&want.key)?,
            cache: self.clone(),
            progress: Arc::new(DownloadProgress { name: want.name.clone(), ..DownloadProgress::default() }),
            want,
            owner,
        };
        fetch.progress.urgency.refresh(fetch.owner.is_waiting());
        on_cache_runtime(async move {
            let outcome = tokio::select! {
                outcome = fetch.run() => outcome,
                never = fetch.progress.report_for_ever(&*fetch.owner) => match never {},
            };
            let activity =
                outcome.as_ref().map_or("Failed", |it| if it.downloaded_bytes == 0 { "Cached" } else { "Downloaded" });
            let total_bytes = outcome.as_ref().ok().map(|fetched| fetched.tree.bytes);
            let name = fetch.want.name;
            let done_bytes = total_bytes.unwrap_or(0);
            fetch.owner.report(Transfer {
                name,
                activity: activity.into(),
                done_bytes,
                total_bytes,
                finished: true,
                ..Transfer::default()
            });
            outcome
        })
        .await
    }
}

impl Fetch {
    async fn run(&self) -> Result<Fetched> {
        let mut outcome = self.refresh().await;
        for _ in 1..MAX_LISTINGS {
            if outcome.as_ref().is_err_and(|error| error.kind == FetchErrorKind::Changed) {
                outcome = self.refresh().await;
            }
        }
        let (tree, warning) = match outcome {
            Ok(tree) if tree.files == 0 && self.want.source.is_optional() => {
                (tree, Some(format!("nothing is at the optional {}, so its folder is empty", self.want.name)))
            }
            Ok(tree) => (tree, None),
            Err(error) => match self.stand_in(&error)? {
                Some(tree) => {
                    (tree, Some(format!("using the cached {}, which may be old: {}", self.want.name, error.message)))
                }
                None => {
                    // What has been withdrawn must not come back when its source is down.
                    let is_withdrawn = matches!(error.kind, FetchErrorKind::Forbidden | FetchErrorKind::Missing);
                    let withdrawn = self.earlier.clone().filter(|_| is_withdrawn);
                    withdrawn
                        .map(|it| self.cache.store.save_resource(&CachedResource { is_public: false, ..it }))
                        .transpose()?;
                    return Err(error);
                }
            },
        };
        let downloaded_bytes = self.progress.received.load(Relaxed);
        Ok(Fetched { tree, downloaded_bytes, peer_bytes: self.progress.from_peers.load(Relaxed), warning })
    }

    /// The cached copy to use in spite of `error`, if the resource is public and its source is down.
    fn stand_in(&self, error: &FetchError) -> Result<Option<Tree>> {
        // An optional resource is expected to change. A job would take an old checkpoint, or none, for the latest.
        if self.want.source.is_optional() {
            return Ok(None);
        }
        let public = self.earlier.as_ref().filter(|earlier| earlier.is_public && error.kind == FetchErrorKind::Down);
        public.map_or(Ok(None), |earlier| self.cache.use_tree(&earlier.tree, self.owner.job()))
    }

    async fn refresh(&self) -> Result<Tree> {
        let Listing { mut files, is_public, is_present, .. } = self.list().await?;
        let FetchRequest { key, type_name, name, source } = self.want.clone();
        let scope = if is_public { PUBLIC.into() } else { key.clone() };
        let access = Access { cache: self.cache.clone(), source, scope, progress: self.progress.clone() };
        if access.source.is_optional() && !is_present {
            files = access.present_files(files).await?;
        }
        let tree = self.find_or_build(access, files).await?;
        self.cache.store.save_resource(&CachedResource { key, type_name, name, is_public, tree: tree.id.clone() })?;
        Ok(tree)
    }

    async fn list(&self) -> Result<Listing> {
        let is_optional = self.want.source.is_optional();
        let mut listing = Listing::new(is_optional);
        let mut cursor = None::<String>;
        let mut tries = Tries::default();
        loop {
            let page = match self.want.source.page(cursor.as_deref()).await {
                Ok(page) => page,
                Err(error) if is_optional && cursor.is_none() && error.kind == FetchErrorKind::Missing => {
                    listing.is_public = false;
                    return Ok(listing);
                }
                // A job should not wait for a source that it can do without.
                Err(error) if self.stand_in(&error)?.is_some() => return Err(error),
                Err(error) => {
                    tokio::time::sleep(tries.after(error, listing.pages())?).await;
                    continue;
                }
            };
            cursor = listing.add(page)?;
            if cursor.is_none() {
                return Ok(listing);
            }
        }
    }

    async fn find_or_build(&self, access: Access, mut files: Vec<RemoteFile>) -> Result<Tree> {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let existing = |known: &[Option<Blob>]| {
            tree_id(&files, known).map_or(Ok(None), |id| self.cache.use_tree(&id, self.owner.job()))
        };
        let mut known = access.known_blobs(&files).await?;
        if let Some(tree) = existing(&known)? {
            return Ok(tree);
        }
        // Whoever else wants the same files waits here, and then finds them.
        self.cache.folders.create()?;
        let identity = |file: &RemoteFile| match &file.content {
            Content::Remote(remote) => access.claim_key(remote).unwrap_or_else(|| remote.url.clone()),
            Content::Inline(_) => file.path.clone(),
        };
        let lock_path = self.cache.folders.partials.join(fingerprint(files.iter().map(identity)) + ".lock");
        let turn = WorkLock::wait(lock_path, &self.progress).await?;
        if turn.has_waited {
            known = access.known_blobs(&files).await?;
            if let Some(tree) = existing(&known)? {
                return Ok(tree);
            }
        }
        let keep = Keep { tree: self.earlier.as_ref().map(|earlier| earlier.tree.clone()), ..Keep::default() };
        Build::new(access, &self.owner)?.run(&files, known, keep).await
    }
}

impl Cache {
    /// Pins the tree for `job`, if it is there and whole.
    pub fn use_tree(&self, id: &str, job: Option<&str>) -> Result<Option<Tree>> {
        let Some(tree) = self.store.use_tree(id, job, now_ms())? else { return Ok(None) };
        if crate::tree::measure(&self.path_of(&tree)).is_ok_and(|found| found == (tree.files, tree.bytes)) {
            return Ok(Some(tree));
        }
        tracing::warn!("{} was changed or lost, and is made again", self.path_of(&tree).display());
        Ok(self.store.disown_tree(&tree.folder).map(|()| None)?)
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use berth_net::{Request, Response};
    use berth_store::{Home, Store};

    use super::*;
    use crate::{CacheSettings, ListingPage};

    /// A source that lists `files` files on its first page, and then empty pages.
    struct Paged {
        files: usize,
        pages: usize,
        bytes_per_page: usize,
    }

    #[async_trait]
    impl FileSource for Paged {
        fn plugin(&self) -> &str {
            "paged"
        }

        async fn page(&self, cursor: Option<&str>) -> Result<ListingPage> {
            let number = cursor.map_or(1, |it| it.parse().unwrap());
            let file = |name| RemoteFile::plain(format!("{name}"), Content::Inline(vec![]));
            let files = (0..if number == 1 { self.files } else { 0 }).map(file).collect();
            let next = (number < self.pages).then(|| (number + 1).to_string());
            Ok(ListingPage { files, next, bytes: self.bytes_per_page, ..ListingPage::default() })
        }

        async fn authorize(&self, _: &str, request: Request) -> Result<Request> {
            Ok(request)
        }

        async fn explain(&self, _: &str, _: &Response, _: Vec<u8>) -> FetchError {
            FetchError::refused("no reply is due")
        }

        async fn send(&self, _: Request, _: Option<String>) -> Result<Response> {
            Err(FetchError::refused("no request is due"))
        }
    }

    #[async_trait]
    impl Owner for Paged {
        fn job(&self) -> Option<&str> {
            None
        }

        fn report(&self, _: Transfer) {}

        async fn make_room(&self, _: u64, _: &Keep) {}
    }

    #[tokio::test]
    async fn a_listing_may_reach_its_limits_and_not_pass_them() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path().to_owned());
        let cache = Cache::new(&home, Arc::new(Store::open(&home).unwrap()), CacheSettings::default());
        let list = async |files, pages, bytes_per_page| {
            let owner = Arc::new(Paged { files, pages, bytes_per_page });
            let want = FetchRequest { key: "k".into(), type_name: "t".into(), name: "n".into(), source: owner.clone() };
            let fetch = Fetch { cache: cache.clone(), want, owner, progress: Arc::default(), earlier: None };
            fetch.list().await.map(|listing| listing.files.len()).map_err(|error| error.message)
        };
        assert_eq!(list(500_000, 100_000, 0).await, Ok(500_000));
        assert!(list(500_001, 1, 0).await.unwrap_err().contains("more than 500000 files"));
        assert!(list(1, 100_001, 0).await.unwrap_err().contains("100,000 pages"));
        assert_eq!(list(1, 2, 256 << 20).await, Ok(1));
        assert!(list(1, 2, (256 << 20) + 1).await.unwrap_err().contains("512 MiB"));
    }
}
