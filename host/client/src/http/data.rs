//! The files, volumes and outputs of a node that is reached through its API.

use std::io;

use async_trait::async_trait;
use berth_data::{FileHolder, FileLocation, ListedOutput, ListedVolume};
use berth_files::ByteStream;
use berth_net::{Policy, Request, Response, Timeout};
use futures_util::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::HttpClient;
use crate::replies::RemovedOutputs;
use crate::{DataClient, Result};

fn query_of_owner(owner: Option<&str>) -> Vec<(&'static str, String)> {
    Vec::from_iter(owner.map(|owner| ("owner", owner.into())))
}

impl HttpClient {
    /// A request about a location. It has no time limit, since the node may read all of it before it sends any.
    fn files_request(&self, method: &str, location: &FileLocation, more: &[(&'static str, String)]) -> Result<Request> {
        let (kind, name, option) = match &location.holder {
            FileHolder::Job { id, op } => ("jobs", id, op.clone().map(|op| ("op", op))),
            FileHolder::Volume { name, owner } => ("volumes", name, owner.clone().map(|owner| ("owner", owner))),
        };
        let query = [&[("path", location.path.clone())], option.as_slice(), more].concat();
        Ok(self.request(method, &[kind, name, "files"], &query)?.with_timeout(Timeout::None))
    }
}

#[async_trait]
impl DataClient for HttpClient {
    async fn read_files(&self, location: &FileLocation) -> Result<ByteStream> {
        let response = self.send(self.files_request("GET", location, &[])?).await?;
        if !response.status().is_success() {
            self.read::<IgnoredAny>(response).await??;
            return Err(self.peer.garbled());
        }
        let next = |mut response: Response| async {
            let piece = response.chunk().await.map_err(|_| io::Error::other("the transfer broke off"))?;
            Ok(piece.map(|piece| (piece, response)))
        };
        Ok(stream::try_unfold(response, next).boxed())
    }

    async fn write_files(&self, location: &FileLocation, name: &str, archive: ByteStream) -> Result<()> {
        // A refusal that comes while the body is being sent may be lost, so the node is asked first.
        let trial = self.files_request("POST", location, &[("name", name.into()), ("dryRun", "true".into())])?;
        self.call::<IgnoredAny>(trial).await?;
        let request = self.files_request("POST", location, &[("name", name.into())])?;
        let sent = self.client.upload(&Policy::anywhere(), request, None, archive).await;
        self.read::<IgnoredAny>(sent.map_err(|cause| self.peer.failure(cause))?).await??;
        Ok(())
    }

    async fn volumes(&self, owner: Option<&str>) -> Result<Vec<ListedVolume>> {
        self.call(self.request("GET", &["volumes"], &query_of_owner(owner))?).await
    }

    async fn has_volume(&self, owner: Option<&str>, name: &str) -> Result<bool> {
        let query = [query_of_owner(owner), vec![("name", name.into())]].concat();
        let named: Vec<IgnoredAny> = self.call(self.request("GET", &["volumes"], &query)?).await?;
        Ok(!named.is_empty())
    }

    async fn remove_volume(&self, owner: Option<&str>, name: &str) -> Result<()> {
        self.call::<IgnoredAny>(self.request("DELETE", &["volumes", name], &query_of_owner(owner))?).await.map(drop)
    }

    async fn outputs(&self, owner: Option<&str>) -> Result<Vec<ListedOutput>> {
        self.call(self.request("GET", &["outputs"], &query_of_owner(owner))?).await
    }

    async fn remove_outputs(&self, job: &str) -> Result<u64> {
        let removed: RemovedOutputs = self.call(self.request("DELETE", &["jobs", job, "outputs"], &[])?).await?;
        Ok(removed.freed_bytes)
    }
}
