//! What is asked of a node as a whole: its state, its machine, its cache, its users and their secrets.

use std::time::Duration;

use berth_doctor::{Check, DoctorReport, Pull};
use berth_job::report::ValidationReport;
use berth_manager::{IssuedToken, RemovedUser};
use berth_net::{Request, Timeout};
use berth_runner::{CachedItem, Pruned};
use berth_store::{User, UserRights};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{HttpClient, Peer};
use crate::replies::{DrainReply, NodeStatus, ReloadReply, SignInLink};
use crate::{ClearedGpu, GpuReport, ListedSecret, PullReport, Result};

const STATUS_TIMEOUT: Timeout = Timeout::Total(Duration::from_secs(15));

impl HttpClient {
    pub async fn status(&self) -> Result<NodeStatus> {
        self.call(self.request("GET", &["node", "status"], &[])?.with_timeout(STATUS_TIMEOUT)).await
    }

    pub async fn drain(&self, deadline: Option<Duration>) -> Result<DrainReply> {
        let query = Vec::from_iter(deadline.map(|time| ("deadline", time.as_secs_f64().to_string())));
        self.call(self.request("POST", &["node", "drain"], &query)?).await
    }

    pub async fn reload(&self) -> Result<ReloadReply> {
        self.call(self.request("POST", &["node", "reload"], &[])?).await
    }

    pub async fn cancel_drain(&self) -> Result<DrainReply> {
        self.call(self.request("DELETE", &["node", "drain"], &[])?).await
    }

    /// A link to the dashboard. Another node does not know the address by which this client reaches it.
    pub async fn sign_in_link(&self) -> Result<SignInLink> {
        let link: SignInLink = self.call(self.request("POST", &["sign-in", "links"], &[])?).await?;
        match link.url.split_once('#').filter(|_| !matches!(self.peer, Peer::Daemon)) {
            Some((_, code)) => Ok(SignInLink { url: format!("{}/dashboard/#{code}", berth_net::origin(&self.origin)) }),
            None => Ok(link),
        }
    }

    pub async fn gpus(&self) -> Result<GpuReport> {
        self.call(self.request("GET", &["node", "gpus"], &[])?).await
    }

    pub async fn clear_gpu(&self, name: &str) -> Result<ClearedGpu> {
        self.call(self.request("DELETE", &["node", "withdrawn-gpus", name], &[])?).await
    }

    pub async fn doctor(&self, pull: Pull<'_>) -> Result<DoctorReport> {
        #[derive(Deserialize)]
        struct Reply {
            checks: Vec<Check>,
        }
        let query = match pull {
            Pull::Nothing => None,
            Pull::Any => Some(("pull", "true".into())),
            Pull::Named(image) => Some(("image", image.to_string())),
        };
        let request = self.request("POST", &["node", "doctor"], query.as_slice())?;
        let Reply { checks } = self.call(request.with_timeout(Timeout::None)).await?;
        Ok(DoctorReport { checks, gpus: Vec::new() })
    }

    pub async fn validate(&self, file: &str, definition: &[u8]) -> Result<ValidationReport> {
        let request = self.request("POST", &["validate"], &[("source", file.into())])?;
        self.call(Request { body: definition.to_vec().into(), ..request }).await
    }

    pub async fn plugins(&self) -> Result<Vec<Value>> {
        self.call(self.request("GET", &["plugins"], &[])?).await
    }

    pub async fn resources(&self) -> Result<Vec<CachedItem>> {
        #[derive(Deserialize)]
        struct Reply {
            resources: Vec<CachedItem>,
        }
        self.call(self.request("GET", &["cache"], &[])?).await.map(|Reply { resources }| resources)
    }

    /// Has the node fetch a resource, or else all that it requires. That may take hours.
    pub async fn pull(&self, spec: Option<&str>) -> Result<PullReport> {
        let request = self.request("POST", &["cache", "pull"], &[])?.with_timeout(Timeout::None);
        self.call(Request { body: spec.unwrap_or_default().to_owned().into(), ..request }).await
    }

    pub async fn prune(&self, is_dry_run: bool) -> Result<Pruned> {
        let request = self.request("POST", &["cache", "prune"], &[("dryRun", is_dry_run.to_string())])?;
        self.call(request.with_timeout(Timeout::None)).await
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        self.call(self.request("GET", &["users"], &[])?).await
    }

    pub async fn add_user(&self, name: &str, rights: UserRights) -> Result<IssuedToken> {
        self.call(self.post_json(&["users", name], &rights)?).await
    }

    pub async fn set_rights(&self, name: &str, rights: UserRights) -> Result<User> {
        self.call(self.post_json(&["users", name, "rights"], &rights)?).await
    }

    pub async fn renew_token(&self, name: &str) -> Result<IssuedToken> {
        self.call(self.request("POST", &["users", name, "token"], &[])?).await
    }

    pub async fn remove_user(&self, name: &str) -> Result<RemovedUser> {
        self.call(self.request("DELETE", &["users", name], &[])?).await
    }

    pub async fn secrets(&self) -> Result<Vec<ListedSecret>> {
        self.call(self.request("GET", &["secrets"], &[])?).await
    }

    pub async fn set_secret(&self, name: &str, value: &SecretString) -> Result<()> {
        let request = self.request("POST", &["secrets", name], &[])?;
        self.call::<IgnoredAny>(Request { body: value.expose_secret().to_owned().into(), ..request }).await.map(drop)
    }

    pub async fn remove_secret(&self, name: &str) -> Result<()> {
        self.call::<IgnoredAny>(self.request("DELETE", &["secrets", name], &[])?).await.map(drop)
    }
}
