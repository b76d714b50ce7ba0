//! Decides which of a resource's files need no download.
//!
//! Being able to list a file is not being able to read it. So, unless both the resource and the claim are public, a claim counts only
//! after its source has handed over a byte: of each file for a new spec, and of the largest for a spec that has had them.

use std::sync::Arc;

use berth_store::{Blob, BlobClaim};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::download::RangeRequester;
use crate::progress::DownloadProgress;
use crate::{Cache, Content, FetchErrorKind, FileSource, Remote, RemoteFile, Result, fingerprint};

/// The access scope of public resources, which anyone may have.
pub(crate) const PUBLIC: &str = "";

pub(crate) struct Access {
    pub cache: Arc<Cache>,
    pub source: Arc<dyn FileSource>,
    /// [`PUBLIC`], or the key of the spec with its credentials.
    pub scope: String,
    pub progress: Arc<DownloadProgress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Public,
    Own,
    Strangers,
}

impl Access {
    /// The key of a file's claim. Returns `None` for a file whose version cannot be told without fetching it.
    pub fn claim_key(&self, remote: &Remote) -> Option<String> {
        let of_digest = remote.digest.as_ref().map(|digest| format!("{:?} {}", digest.kind, digest.hex));
        let path = || remote.url.split('?').next().unwrap_or_default();
        let version = of_digest.or_else(|| Some(format!("{} {} {:?}", path(), remote.etag.as_ref()?, remote.size)))?;
        let origin = berth_net::origin(&berth_net::parse_url(&remote.url).ok()?);
        let request = || fingerprint([remote.method.as_bytes(), remote.url.as_bytes(), &remote.body]);
        Some(fingerprint([
            self.source.plugin(),
            &origin,
            &remote.source.as_deref().map_or_else(request, String::from),
            &version,
        ]))
    }

    pub fn claim(&self, remote: &Remote, blob: &Blob) -> Option<BlobClaim> {
        Some(BlobClaim { key: self.claim_key(remote)?, scope: self.scope.clone(), blob: blob.clone() })
    }

    pub fn requester(&self, remote: &Arc<Remote>) -> RangeRequester {
        RangeRequester {
            cache: self.cache.clone(),
            source: self.source.clone(),
            remote: remote.clone(),
            progress: self.progress.clone(),
        }
    }

    fn look_up(&self, remote: &Remote) -> Result<Option<(Blob, Standing)>> {
        let Some(key) = self.claim_key(remote) else { return Ok(None) };
        Ok(self.cache.store.claim(&key, &self.scope)?.map(|BlobClaim { scope, blob, .. }| match scope.as_str() {
            scope if scope != self.scope => (blob, Standing::Strangers),
            PUBLIC => (blob, Standing::Public),
            _ => (blob, Standing::Own),
        }))
    }

    /// Leaves out the files that their source calls missing, at the cost of a byte of each. Any other failure is one.
    pub async fn present_files(&self, files: Vec<RemoteFile>) -> Result<Vec<RemoteFile>> {
        let if_present = |file: RemoteFile| async move {
            let Content::Remote(remote) = &file.content else { return Ok(Some(file)) };
            match self.requester(remote).prove_access().await {
                Ok(()) => Ok(Some(file)),
                Err(error) if error.kind == FetchErrorKind::Missing => Ok(None),
                Err(error) => Err(error.about(&file.path)),
            }
        };
        let checked = stream::iter(files).map(if_present).buffered(self.cache.settings.connections_in_all());
        Ok(checked.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// For each file, the blob that it is known to be. The blob may have been evicted since.
    pub async fn known_blobs(&self, files: &[RemoteFile]) -> Result<Vec<Option<Blob>>> {
        let mut known = Vec::with_capacity(files.len());
        let mut proofs = Vec::new();
        let mut claims = Vec::new();
        let mut largest_own: Option<(u64, (String, Arc<Remote>))> = None;
        for file in files {
            let remote = match &file.content {
                Content::Remote(remote) => remote,
                Content::Inline(bytes) => {
                    let mut hasher = crate::digest::Hasher::new(None, None);
                    hasher.update(bytes);
                    known.push(Some(hasher.finish()?));
                    continue;
                }
            };
            let found = self.look_up(remote)?;
            match &found {
                Some((blob, Standing::Strangers)) => {
                    proofs.push((file.path.clone(), remote.clone()));
                    claims.extend(self.claim(remote, blob));
                }
                Some((blob, Standing::Own)) if largest_own.as_ref().is_none_or(|(size, _)| blob.size > *size) => {
                    largest_own = Some((blob.size, (file.path.clone(), remote.clone())));
                }
                _ => {}
            }
            known.push(found.map(|(blob, _)| blob));
        }
        proofs.extend(largest_own.map(|(_, proof)| proof));
        let prove = |(path, remote): (String, Arc<Remote>)| {
            let requester = self.requester(&remote);
            async move { requester.prove_access().await.map_err(|error| error.about(&path)) }
        };
        stream::iter(proofs)
            .map(prove)
            .buffer_unordered(self.cache.settings.connections_in_all())
            .try_collect::<()>()
            .await?;
        self.cache.store.add_claims(&claims)?;
        Ok(known)
    }
}
