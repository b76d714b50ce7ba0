//! A node's services and their keys.

use berth_job::inputs::JobInputs;
use berth_job::report::ValidationReport;
use berth_services::DeployOptions;
use berth_services::replies::{IssuedKey, ListedKey, RolloutReply, ServiceStatus};

use super::HttpClient;
use crate::Result;
use crate::replies::{ErrorReply, RemovedService};

fn query_of(source: &str, options: &DeployOptions) -> Vec<(&'static str, String)> {
    let seconds = |time: std::time::Duration| time.as_secs_f64().to_string();
    let mut query = vec![("source", source.into()), ("noKey", options.has_no_key.to_string())];
    query.extend(options.replicas.map(|count| ("replicas", count.to_string())));
    query.extend(options.idle.map(|time| ("idle", seconds(time))));
    query.extend(options.listen.map(|address| ("listen", address.map_or("none".into(), |it| it.to_string()))));
    query.extend(options.models.iter().flatten().map(|model| ("model", model.clone())));
    query.extend(options.models.as_ref().filter(|models| models.is_empty()).map(|_| ("model", String::new())));
    query.extend(options.port.map(|port| ("port", port.to_string())));
    query.extend(options.start_timeout.map(|time| ("startTimeout", seconds(time))));
    query
}

impl HttpClient {
    /// Begins a deployment. The inner error is the report on a definition that is not valid.
    pub async fn deploy(
        &self,
        name: &str,
        source: &str,
        definition: &[u8],
        inputs: &JobInputs,
        options: &DeployOptions,
    ) -> Result<Result<RolloutReply, ValidationReport>> {
        let request = self.request("POST", &["services", name], &query_of(source, options))?;
        match self.read(self.send(self.with_definition(request, definition, inputs)?).await?).await? {
            Ok(reply) => Ok(Ok(reply)),
            Err(ErrorReply { verdict: Some(verdict), .. }) => Ok(Err(verdict)),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub async fn services(&self) -> Result<Vec<ServiceStatus>> {
        self.call(self.request("GET", &["services"], &[])?).await
    }

    pub async fn service(&self, name: &str) -> Result<ServiceStatus> {
        self.call(self.request("GET", &["services", name], &[])?).await
    }

    pub async fn scale_service(&self, name: &str, replicas: u32) -> Result<ServiceStatus> {
        self.call(self.request("POST", &["services", name, "scale"], &[("replicas", replicas.to_string())])?).await
    }

    pub async fn roll_back_service(&self, name: &str, revision: Option<u32>) -> Result<RolloutReply> {
        let query = revision.map(|number| ("revision", number.to_string()));
        self.call(self.request("POST", &["services", name, "rollback"], query.as_slice())?).await
    }

    pub async fn remove_service(&self, name: &str) -> Result<RemovedService> {
        self.call(self.request("DELETE", &["services", name], &[])?).await
    }

    pub async fn service_keys(&self, name: &str) -> Result<Vec<ListedKey>> {
        self.call(self.request("GET", &["services", name, "keys"], &[])?).await
    }

    /// Makes one key for the service `name` and for `others`.
    pub async fn add_service_key(&self, name: &str, others: &[String], label: Option<&str>) -> Result<IssuedKey> {
        let mut query = Vec::from_iter(others.iter().map(|other| ("also", other.clone())));
        query.extend(label.map(|label| ("label", label.into())));
        self.call(self.request("POST", &["services", name, "keys"], &query)?).await
    }

    pub async fn remove_service_key(&self, name: &str, id: &str) -> Result<ListedKey> {
        self.call(self.request("DELETE", &["services", name, "keys", id], &[])?).await
    }
}
