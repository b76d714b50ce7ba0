//! A benchmark: an ordinary job that the backend hands out, and whose result goes back to it.

use std::time::Duration;

use berth_chain::SYSTEM;
use berth_job::JobTerms;
use berth_job::admission::Door;
use berth_job::state::Status;
use berth_manager::JobRequest;
use berth_runner::{Node, check_stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Backend;
use super::client::authorization;
use crate::SourceError;
use crate::error::Result;
use crate::market::definition::{NotRun, Outcome};
use crate::market::public_result::{self, Audience};
use crate::source::{Attempt, Settlement};

/// A benchmark may have to download a large model first.
const TIMEOUT: Duration = Duration::from_secs(4 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Benchmark {
    /// Its job's id on this node.
    pub(crate) job: String,
    /// The backend's id for it.
    pub(super) id: String,
    pub(super) session: Option<String>,
    #[serde(skip)]
    pub(super) definition: Value,
}

/// The object under `key`, which is made if it is missing. `None` if something else is there.
fn object_at<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    Some(parent.as_object_mut()?.entry(key).or_insert(json!({}))).filter(|child| child.is_object())
}

impl Benchmark {
    pub(crate) fn label(&self) -> String {
        format!("benchmark {:.64}", self.id)
    }

    /// Its owner is an address that no one has the key of, so it has a stranger's rights and not the operator's.
    pub(crate) fn terms(&self) -> JobTerms {
        let owner = Some(SYSTEM.to_string());
        JobTerms { source: "the backend's benchmark".into(), owner, timeout: Some(TIMEOUT), ..JobTerms::default() }
    }

    pub(crate) async fn request(&self, node: &Node) -> Result<JobRequest, NotRun> {
        let mut definition = self.definition.clone();
        if let Some(fields) = definition.as_object_mut() {
            fields.remove("id");
        }
        // A benchmark's containers may call the backend themselves. The backend has this header anyway.
        let env = object_at(&mut definition, "global").and_then(|global| object_at(global, "env")?.as_object_mut());
        if let Some(env) = env {
            env.insert("authorization".into(), authorization(&node.key).into());
        }
        let job = check_stored(&definition, &node.plugins).await;
        let job = job.map_err(|errors| NotRun::Failed(Status::ValidationError, errors))?;
        Ok(JobRequest::new(self.job.parse()?, Door::Market, self.terms(), job))
    }
}

impl Backend {
    pub async fn submit(&self, benchmark: &Benchmark, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        let state = tokio::task::block_in_place(|| public_result::render(&attempt.node, outcome, Audience::Public));
        let reply = self.client.post(&["benchmarks", &benchmark.id, "submit-results"], Some(state)).await?;
        if reply.is_refusal() {
            return Err(SourceError::Rejected(reply.complaint()));
        }
        reply.read::<Value>()?;
        self.conversation.lock().session.clone_from(&benchmark.session);
        Ok(Settlement::Reported)
    }
}
