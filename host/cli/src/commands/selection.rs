//! Finds the jobs that `stop` and `wait` act on.

use berth_client::NodeClient;
use berth_job::filter::{JobFilter, StateFilter};
use berth_job::{Diagnostic, labels};

use crate::args::{Global, Selection};
use crate::client::{self, Subject, Target};

impl Selection {
    pub async fn target(&self, global: &Global) -> Result<Target, Diagnostic> {
        client::choose(global, &self.place, self.ids.first().map_or(Subject::Node, |id| Subject::Job(id))).await
    }

    /// The ids of the jobs that are named, each once. All must be found before any is acted on.
    pub async fn named(&self, client: &dyn NodeClient) -> Result<Vec<String>, Diagnostic> {
        let mut ids = Vec::new();
        for word in &self.ids {
            let id = client.find(word).await?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// The ids of the jobs in `state` that have the labels and the owner, newest first.
    pub async fn matching(
        &self,
        client: &dyn NodeClient,
        state: Option<StateFilter>,
    ) -> Result<Vec<String>, Diagnostic> {
        let filter =
            JobFilter { state, labels: labels::parse(&self.label)?, owner: self.owner.clone(), ..JobFilter::default() };
        Ok(client.list(&filter, usize::MAX).await?.into_iter().map(|job| job.flow.id).collect())
    }

    /// The error for a label or an owner that no job has, which is most likely misspelt.
    pub fn none_matches(client: &dyn NodeClient) -> Diagnostic {
        let error = Diagnostic::new(berth_job::Code::NotFound, format!("{} has no such jobs", client.name()));
        error.with_help(format!(
            "`berth jobs{}` lists the jobs, and `berth jobs ID` shows one's labels",
            client.options()
        ))
    }
}
