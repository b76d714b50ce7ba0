//! Fills a new tree: links what the cache has, makes room for the rest, and downloads that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::fingerprint;
use berth_job::units::Size;
use berth_store::{Blob, Tree};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::download::{Download, Shared};
use crate::folders::WorkLock;
use crate::peers::Swarm;
use crate::progress::DownloadProgress;
use crate::staging::Staging;
use crate::{Cache, Content, FetchError, Keep, Owner, Remote, RemoteFile, Result, folders, free_bytes, unpack};

/// The largest file whose download is not resumed. A larger one survives its process as a partial file, and is shared
/// with whoever else wants it.
const MAX_UNRESUMED_BYTES: u64 = 4 << 20;

pub(crate) struct Build {
    access: Access,
    owner: Arc<dyn Owner>,
    progress: Arc<DownloadProgress>,
    staging: Staging,
}

struct Missing {
    position: usize,
    name: String,
    place: PathBuf,
    remote: Arc<Remote>,
}

impl Build {
    pub fn new(access: Access, owner: &Arc<dyn Owner>) -> Result<Arc<Self>> {
        let staging = Staging::new(&access.cache)?;
        Ok(Arc::new(Self { progress: access.progress.clone(), access, owner: owner.clone(), staging }))
    }

    pub async fn run(self: Arc<Self>, files: &[RemoteFile], mut blobs: Vec<Option<Blob>>, keep: Keep) -> Result<Tree> {
        let mut missing = Vec::new();
        let mut archives = Vec::new();
        for (position, (file, blob)) in files.iter().zip(&blobs).enumerate() {
            let place = match file.archive {
                None => self.staging.place_file(&file.path)?,
                Some(_) => self.staging.scratch(position),
            };
            archives.extend(file.archive.map(|format| (place.clone(), format, file.strip, file.path.clone())));
            match &file.content {
                Content::Inline(bytes) => self.staging.write(&place, &mut bytes.as_slice(), &mut |_| Ok(()))?,
                Content::Remote(_) if blob.as_ref().is_some_and(|blob| self.staging.link(blob, &place)) => {}
                Content::Remote(remote) => {
                    missing.push(Missing { position, name: file.path.clone(), place, remote: remote.clone() })
                }
            }
        }
        self.reserve(&missing, keep).await?;
        // It is kept until the files are in the store, where peers find them from then on.
        let swarm = self.join_peers(files, &missing).await;
        let downloaded = self.download_all(missing, swarm.as_ref(), &mut blobs).await;
        // Store the files that did arrive even after a failure, so they need not be downloaded again.
        self.staging.settle().and(downloaded)?;
        let id = tree_id(files, &blobs).ok_or_else(|| FetchError::refused("a bug in Berth left a file out"))?;
        for (_, blob) in files.iter().zip(&blobs).filter(|(file, _)| file.archive.is_some()) {
            blob.iter().try_for_each(|blob| self.staging.note_archive(blob))?;
        }
        let abandoned = CancellationToken::new();
        let _when_dropped = abandoned.clone().drop_guard();
        tokio::task::spawn_blocking(move || {
            for (place, format, strip, path) in archives {
                unpack::unpack_to_tree(&self.staging, &place, format, strip, &path, &abandoned)
                    .map_err(|error| error.about(&path))?;
            }
            self.staging.publish(&id, self.owner.job())
        })
        .await?
    }

    /// A file's key and size, if peers can share it.
    fn shareable(&self, remote: &Remote) -> Option<(String, u64)> {
        self.access.claim_key(remote).zip(remote.size.filter(|size| *size > 0))
    }

    async fn join_peers(&self, files: &[RemoteFile], missing: &[Missing]) -> Option<Arc<Swarm>> {
        let cache = &self.access.cache;
        cache.sharing.directory.get()?;
        let remotes = files.iter().filter_map(|file| match &file.content {
            Content::Remote(remote) => self.shareable(remote),
            Content::Inline(_) => None,
        });
        // The largest file names the download, so specs that differ only in small files meet.
        let (topic, _) = remotes.max_by_key(|(_, size)| *size)?;
        let wanted = missing.iter().filter_map(|file| self.shareable(&file.remote)).collect();
        Swarm::join(cache, &topic, wanted, &self.progress).await
    }

    fn partial_name(&self, remote: &Remote) -> Option<String> {
        remote.size.filter(|size| *size > MAX_UNRESUMED_BYTES).and_then(|_| self.access.claim_key(remote))
    }

    async fn reserve(&self, missing: &[Missing], mut keep: Keep) -> Result<()> {
        let cache = &self.access.cache;
        let total = missing.iter().try_fold(0_u64, |sum, file| Some(sum.saturating_add(file.remote.size?)));
        self.progress.total.store(total.unwrap_or(0), Relaxed);
        self.progress.done.store(0, Relaxed);
        keep.partials.extend(missing.iter().filter_map(|file| self.partial_name(&file.remote)));
        let partials = keep.partials.iter().filter_map(|name| cache.folders.partials.join(name).metadata().ok());
        let reserved: u64 = partials.map(|partial| partial.len().min(partial.blocks() * 512)).sum();
        let needed = missing.iter().filter_map(|file| file.remote.size).fold(0, u64::saturating_add);
        self.owner.admit(needed)?;
        cache.find_room(needed.saturating_sub(reserved), &*self.owner, &keep).await
    }

    async fn download_all(
        self: &Arc<Self>,
        mut missing: Vec<Missing>,
        swarm: Option<&Arc<Swarm>>,
        blobs: &mut [Option<Blob>],
    ) -> Result<()> {
        // The largest first, so that it is not left to run alone at the end.
        missing.sort_by_key(|file| std::cmp::Reverse(file.remote.size.unwrap_or(u64::MAX)));
        let mut missing = missing.into_iter();
        let mut tasks = JoinSet::new();
        loop {
            let free = usize::from(self.access.cache.settings.connections.get()) - tasks.len();
            for file in missing.by_ref().take(free) {
                let this = self.clone();
                let shared =
                    swarm.and_then(|it| Some((it.clone(), it.take_offer(&self.access.claim_key(&file.remote)?)?)));
                tasks.spawn(async move {
                    let blob = this.download(&file, shared.clone()).await.map_err(|error| error.about(&file.name))?;
                    if let Some((_, offer)) = shared {
                        offer.finish(&file.place, &blob);
                    }
                    Ok((file.position, blob))
                });
            }
            match tasks.join_next().await.transpose()? {
                None => return Ok(()),
                Some(Ok((position, blob))) => {
                    blobs.get_mut(position).into_iter().for_each(|slot| *slot = Some(blob.clone()))
                }
                Some(Err(error)) => {
                    tasks.shutdown().await;
                    return Err(error);
                }
            }
        }
    }

    fn start(
        &self,
        remote: &Arc<Remote>,
        file: fs::File,
        path: &Path,
        is_resumable: bool,
        shared: Shared,
    ) -> Arc<Download> {
        let requester = self.access.requester(remote);
        let progress = self.progress.clone();
        Arc::new(Download {
            requester,
            file,
            path: path.into(),
            is_resumable,
            progress,
            shared,
            counted: AtomicU64::new(0),
        })
    }

    async fn download(&self, Missing { name, place, remote, .. }: &Missing, shared: Shared) -> Result<Blob> {
        let Some(partial) = self.partial_name(remote).map(|name| self.access.cache.folders.partials.join(name)) else {
            let download = self.start(remote, self.staging.create(place)?, place, false, shared);
            let blob = download.run().await?;
            self.staging.add(&download.file, place, &blob, self.access.claim(remote, &blob))?;
            return Ok(blob);
        };
        let _turn = WorkLock::wait(partial.with_extension("lock"), &self.progress).await?;
        // Another download may have finished it since the resource was looked up.
        let again = [RemoteFile::plain(name.clone(), Content::Remote(remote.clone()))];
        if let Some(blob) =
            self.access.known_blobs(&again).await?.pop().flatten().filter(|blob| self.staging.link(blob, place))
        {
            self.progress.done.fetch_add(blob.size, Relaxed);
            return Ok(blob);
        }
        let file = folders::lock(&partial, || ()).await?;
        let download = self.start(remote, file, &partial, true, shared);
        let blob = download.run().await?;
        fs::rename(&partial, place).map_err(FetchError::io(place))?;
        download.forget_state();
        tokio::task::block_in_place(|| {
            self.staging.add_now(&download.file, place, &blob, self.access.claim(remote, &blob))
        })?;
        Ok(blob)
    }
}

impl Cache {
    fn shortfall(&self, bytes: u64) -> u64 {
        let wanted = bytes.saturating_add(self.settings.min_free.0);
        if bytes == 0 { 0 } else { free_bytes(self.root()).map_or(0, |free| wanted.saturating_sub(free)) }
    }

    pub(crate) async fn find_room(&self, bytes: u64, owner: &dyn Owner, keep: &Keep) -> Result<()> {
        if self.shortfall(bytes) > 0 {
            owner.make_room(self.shortfall(bytes), keep).await;
        }
        self.require_room(bytes)
    }

    pub(crate) fn require_room(&self, bytes: u64) -> Result<()> {
        if self.shortfall(bytes) == 0 {
            return Ok(());
        }
        let root = self.root().display();
        let free = Size(free_bytes(self.root()).unwrap_or(0));
        let floor = self.settings.min_free;
        let message = format!(
            "not enough space: it needs {} more, and {root} has {free} free, of which {floor} must stay",
            Size(bytes)
        );
        Err(FetchError::refused(message)
            .with_help("free some space, or set `cache.folder` or `cache.min-free` in berth.toml"))
    }
}

/// The id of the tree of these files, or `None` if a blob is unknown. The same files get the same id from any source.
pub(crate) fn tree_id(files: &[RemoteFile], blobs: &[Option<Blob>]) -> Option<String> {
    let line = |(file, blob): (&RemoteFile, &Option<Blob>)| {
        let strip = if file.strip == 0 { String::new() } else { format!("-{}", file.strip) };
        Some(format!("{} {:?}{strip} {}", blob.as_ref()?.sha256, file.archive, file.path))
    };
    blobs.iter().all(Option::is_some).then(|| fingerprint(files.iter().zip(blobs).filter_map(line)))
}
