//! A task's fetched datasets, as resources of the node's cache.

use std::sync::Arc;

use async_trait::async_trait;
use berth_cache::{
    Content, Digest, DigestKind, FetchError, FetchErrorKind, FetchRequest, FileSource, ListingPage, Remote, RemoteFile,
    fingerprint,
};
use berth_config::{FlashMlSettings, is_label};
use berth_job::{Code, Diagnostic, quote};
use berth_net::{Client, NetError, Policy, Request, Response};
use serde::{Deserialize, Serialize};

use super::PlannedResource;

/// The folder in which a task finds each dataset under its name.
const FOLDER: &str = "/work/data";
/// The kind of resource that the cache records for a dataset.
/// No plugin can have this name, so no plugin's claims count for a dataset.
const KIND: &str = "FlashML dataset";

/// A list of files that the host fetches itself, since a task names them and no plugin does.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dataset {
    pub name: String,
    #[serde(default)]
    entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    path: String,
    url: String,
    size: u64,
    integrity: Integrity,
}

#[derive(Clone, Serialize, Deserialize)]
struct Integrity {
    kind: String,
    value: String,
}

struct Listing {
    files: Vec<(String, Arc<Remote>)>,
    client: Arc<Client>,
    policy: Policy,
}

impl Entry {
    fn remote(&self) -> Result<Remote, String> {
        let url = berth_net::parse_url(&self.url).map_err(|cause| cause.to_string())?;
        let Integrity { kind, value } = &self.integrity;
        let digest =
            |kind| Digest::new(kind, value.trim_start_matches("sha256:")).map(Some).ok_or("its digest is malformed");
        let (digest, etag) = match kind.as_str() {
            "sha256" | "declared-sha256" => (digest(DigestKind::Sha256)?, None),
            "git-sha1" => (digest(DigestKind::GitSha1)?, None),
            "etag" => (None, Some(value.clone())),
            _ => return Err(format!("its integrity kind {} cannot be checked; use `sha256` or `etag`", quote(kind))),
        };
        // A signed URL differs from task to task, and the cache has its holder prove access.
        let source = Some(berth_net::redacted(&url).into());
        Ok(Remote {
            method: "GET".into(),
            url: self.url.clone(),
            size: Some(self.size),
            digest,
            etag,
            is_exact: true,
            source,
            ..Remote::default()
        })
    }
}

fn refuse<T>(reason: String) -> Result<T, Diagnostic> {
    Err(Diagnostic::new(Code::Invalid, reason))
}

impl Dataset {
    /// Checks the datasets, and gives a resource for each that has files.
    pub fn plan_all(
        datasets: &[Self],
        settings: &FlashMlSettings,
        client: &Arc<Client>,
    ) -> Result<Vec<PlannedResource>, Diagnostic> {
        let mut planned = Vec::new();
        let bytes = datasets
            .iter()
            .flat_map(|dataset| &dataset.entries)
            .fold(0, |sum: u64, entry| sum.saturating_add(entry.size));
        if bytes > settings.max_datasets.0 {
            return refuse(format!(
                "the datasets pass this node's `flashml.max-datasets` of {}",
                settings.max_datasets
            ));
        }
        for Dataset { name, entries } in datasets {
            if !is_label(name) {
                return refuse(format!("{} cannot name a dataset", quote(name)));
            }
            let file = |entry: &Entry| match entry.remote() {
                Ok(remote) => Ok((entry.path.clone(), Arc::new(remote))),
                Err(cause) => refuse(format!("{} of the dataset {name}: {cause}", quote(&entry.path))),
            };
            let files = entries.iter().map(file).collect::<Result<_, _>>()?;
            let policy = Policy::new(settings.dataset_origins.clone());
            let key = fingerprint(
                [KIND].into_iter().chain(entries.iter().flat_map(|it| [&*it.path, &it.url, &it.integrity.value])),
            );
            let source = Arc::new(Listing { files, client: client.clone(), policy });
            let want = FetchRequest { key, type_name: KIND.into(), name: name.clone(), source };
            planned.extend((!entries.is_empty()).then(|| PlannedResource {
                want,
                target: Some(format!("{FOLDER}/{name}")),
                is_writable: false,
            }));
        }
        Ok(planned)
    }
}

#[async_trait]
impl FileSource for Listing {
    fn plugin(&self) -> &str {
        KIND
    }

    async fn page(&self, _: Option<&str>) -> berth_cache::Result<ListingPage> {
        let file =
            |(path, remote): &(String, Arc<Remote>)| RemoteFile::plain(path.clone(), Content::Remote(remote.clone()));
        let is_public = self.files.iter().all(|(_, remote)| remote.source.as_deref() == Some(&remote.url));
        Ok(ListingPage { files: self.files.iter().map(file).collect(), is_public, ..ListingPage::default() })
    }

    async fn authorize(&self, _: &str, request: Request) -> berth_cache::Result<Request> {
        Ok(request)
    }

    async fn explain(&self, _: &str, response: &Response, _: Vec<u8>) -> FetchError {
        FetchError::refused(format!("{} answered {}", berth_net::origin(response.url()), response.status()))
    }

    async fn send(&self, request: Request, redirected_by: Option<String>) -> berth_cache::Result<Response> {
        self.client.send_once(&self.policy, request).await.map_err(|error| match error.redirected_by(redirected_by) {
            error @ NetError::Unreachable { .. } => FetchError::new(FetchErrorKind::Down, error.to_string()),
            error @ NetError::Denied { .. } => {
                FetchError::refused(format!("{error}; the operator can add it to `flashml.dataset-origins`"))
            }
            error => FetchError::refused(error.to_string()),
        })
    }
}
